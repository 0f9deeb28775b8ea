//! The job between two endpoints, and its Secret.

use serde_json::{Value, json};
use tailrace_core::fault::Result;
use tailrace_crds::selection::Patterns;

use super::{endpoint::Endpoint, product::Product};
use crate::{
    manifest::{self, Fields},
    report::refusal,
    secret::Secret,
    selector::quote,
};

/// A first job. It has no `Debug`, as it holds passwords.
pub struct Draft {
    /// By default, that of the source's database.
    pub name: Option<String>,
    pub source: Endpoint,
    pub sink: Endpoint,
    /// As the user gave them. With none, the source's URL chooses.
    pub tables: Vec<String>,
    /// The sink is the source's own server, so the job must not capture its targets.
    pub has_one_server: bool,
    /// Tables of one name go to one schema, so each target's name begins with its source's schema.
    pub has_namesakes: bool,
}

/// A draft as YAML. It has no `Debug`, as it holds passwords.
pub struct Texts {
    pub job: String,
    /// `None` if the job has no secrets.
    pub secret: Option<String>,
}

impl Draft {
    pub fn new(source: Endpoint, sink: Endpoint) -> Self {
        Self {
            name: None,
            source,
            sink,
            tables: Vec::new(),
            has_one_server: false,
            has_namesakes: false,
        }
    }

    pub fn texts(&self) -> Result<Texts> {
        let name = self.name();
        let mut secret = Secret::of_job(&name);
        let mut source = json!({"tables": self.patterns()?});
        source[self.source.product.field()] = server(&self.source, &mut secret);
        let mut sink = json!({});
        sink[self.sink.product.field()] = server(&self.sink, &mut secret);
        let spec = Fields(vec![
            ("source", source),
            ("routes", self.routes()),
            ("sink", sink),
        ]);
        let job = manifest::job_yaml(&name, None, spec)?;
        if secret.values.is_empty() {
            return Ok(Texts { job, secret: None });
        }
        let secret = manifest::secret_yaml(secret, None)?;
        Ok(Texts {
            job,
            secret: Some(secret),
        })
    }

    fn name(&self) -> String {
        if let Some(name) = &self.name {
            return name.clone();
        }
        let of_database = self.source.database.as_deref().and_then(manifest::slug);
        of_database.unwrap_or_else(|| "job".into())
    }

    /// The schema that all tables go to, unless each keeps its own.
    pub fn target_schema(&self) -> Option<&str> {
        let is_at_home = self.tables.is_empty() && self.sink.schema() == self.source.schema();
        self.sink.schema().filter(|_| !is_at_home)
    }

    fn routes(&self) -> Value {
        let Some(schema) = self.target_schema() else {
            return Value::Null;
        };
        let mut route = json!({"match": ["*.*"], "schema": schema});
        if self.has_namesakes {
            route["table"] = json!("{schema}_{table}");
        }
        json!([route])
    }

    fn patterns(&self) -> Result<Vec<String>> {
        let mut patterns = Vec::new();
        for text in self.tables.iter().flat_map(|list| items(list)) {
            patterns.push(self.pattern(text.trim())?);
        }
        if patterns.first().is_none_or(|first| first.starts_with('!')) {
            let schema = self.source.schema().map_or_else(|| "*".into(), quote);
            patterns.insert(0, format!("{schema}.*"));
        }
        if self.has_one_server
            && let Some(schema) = self.target_schema()
            && self.source.schema().is_none()
        {
            patterns.push(format!("!{}.*", quote(schema)));
        }
        Ok(patterns)
    }

    /// A table with no schema is in that of the source's URL.
    fn pattern(&self, text: &str) -> Result<String> {
        if text.contains("://") {
            return Err(refusal(
                "--table takes a pattern such as shop.orders, and was given a URL",
            ));
        }
        let Err((_, why)) = Patterns::new(&[text.to_owned()], false) else {
            return Ok(text.into());
        };
        let schema = match self.source.product {
            Product::Postgres => self.source.schema().or(Some("public")),
            _ => self.source.schema(),
        };
        if let Some(schema) = schema {
            let whole = match text.strip_prefix('!') {
                Some(table) => format!("!{}.{table}", quote(schema)),
                None => format!("{}.{text}", quote(schema)),
            };
            if Patterns::new(std::slice::from_ref(&whole), false).is_ok() {
                return Ok(whole);
            }
        }
        Err(refusal(format!("--table: {why}")))
    }
}

/// Commas divide a list, unless one could be part of a pattern.
fn items(list: &str) -> Vec<&str> {
    if list.contains(['/', '`', '[', '\\']) {
        vec![list]
    } else {
        list.split(',').collect()
    }
}

/// Its fields that are null or empty are not written.
fn server(endpoint: &Endpoint, secret: &mut Secret) -> Value {
    let side = endpoint.side;
    let password = match endpoint.password.as_deref() {
        None | Some("") => Value::Null,
        Some(password) => secret.keep(&side.to_string(), password),
    };
    let mut tls = json!({"mode": endpoint.tls});
    for (&field, pem) in &endpoint.pems {
        tls[field] = secret.keep(&format!("{side}-{field}"), pem);
    }
    if let Some(iceberg) = &endpoint.iceberg {
        let mut fields = iceberg.fields(secret);
        if !endpoint.pems.is_empty() {
            fields["catalog"]["tls"] = tls;
        }
        return fields;
    }
    if endpoint.product == Product::Kafka {
        let sasl =
            json!({"mechanism": endpoint.mechanism, "user": endpoint.user, "password": password});
        return json!({"brokers": endpoint.addresses(), "sasl": sasl, "tls": tls});
    }
    let mut server = json!({
        "host": endpoint.hosts[0].name,
        "port": endpoint.port(),
        "user": endpoint.user,
        "password": password,
        "tls": tls,
    });
    let database = endpoint.database.as_deref();
    match endpoint.product {
        Product::Postgres => server["database"] = json!(database),
        Product::Redis => {
            let number = database.and_then(|number| number.parse::<u16>().ok());
            server["database"] = json!(number);
        }
        Product::MongoDb => {
            let others = endpoint.addresses().split_off(1);
            server["members"] = json!(others);
            server["authSource"] = json!(endpoint.auth_source);
        }
        _ => {}
    }
    server
}
