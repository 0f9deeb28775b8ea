//! The Secret that goes with a job.

use serde_json::{Map, Value, json};

/// A Secret that is being filled. It has no `Debug`, as it holds passwords.
pub struct Secret {
    pub name: String,
    pub values: Map<String, Value>,
}

impl Secret {
    pub fn of_job(job: &str) -> Self {
        Self {
            name: format!("{job}-passwords"),
            values: Map::new(),
        }
    }

    /// Returns the reference to it.
    pub fn keep(&mut self, key: &str, value: &str) -> Value {
        self.values.insert(key.into(), value.into());
        json!({"secretKeyRef": {"name": self.name, "key": key}})
    }
}
