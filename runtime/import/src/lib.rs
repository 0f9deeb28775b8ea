//! Turns the job files of other programs, or two servers' URLs, into a CdcJob: bytes in, text and
//! notes out.

mod debezium;
mod flink;
mod format;
mod iceberg;
mod job;
mod known;
mod log;
mod manifest;
mod options;
mod report;
mod seatunnel;
mod secret;
mod selector;
mod server;
mod settings;
mod sql;
#[cfg(test)]
mod tests;
mod ticdc;
pub mod urls;
mod work;

use tailrace_core::fault::Result;
use tailrace_crds::document;
use tailrace_transform::language::on_large_stack;

use self::report::{Notes, abridged, refusal};
pub use self::{format::Format, settings::Settings};

/// The manifests, and what did not carry over. It has no `Debug`, as it holds passwords.
pub struct Imported {
    pub yaml: String,
    pub notes: Vec<String>,
}

/// Translates one file, or refuses it if a CdcJob would do something else with the data.
pub fn import(bytes: &[u8], settings: &Settings) -> Result<Imported> {
    document::check_size(bytes).map_err(refusal)?;
    // One thread for all the file's expressions, rather than one for each.
    let imported = on_large_stack("the file", || translate(bytes, settings)).map_err(refusal)?;
    imported.map_err(abridged)
}

fn translate(bytes: &[u8], settings: &Settings) -> Result<Imported> {
    // Lossy, since comments in a legacy encoding do no harm. A byte order mark may choose UTF-16.
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let Some(format) = settings.format.or_else(|| Format::detect(&text)) else {
        return Err(refusal(
            "is in no known format; name it with --from debezium, seatunnel, flink-cdc, flink-sql \
             or ticdc",
        ));
    };
    if format != Format::Debezium && (settings.position.is_some() || !settings.brokers.is_empty()) {
        return Err(refusal(
            "is no Debezium connector, so --brokers and --position do not apply; remove them",
        ));
    }
    let mut notes = Notes::default();
    let yaml = convert(format, &text, settings, &mut notes)?;
    if damaged && yaml.contains(char::REPLACEMENT_CHARACTER) {
        return Err(refusal(
            "has a name or a value that is neither UTF-8 nor UTF-16; save it as UTF-8",
        ));
    }
    Ok(Imported {
        yaml,
        notes: notes.into_lines(),
    })
}

fn convert(format: Format, text: &str, settings: &Settings, notes: &mut Notes) -> Result<String> {
    let job = match format {
        Format::Seatunnel => seatunnel::read(text, notes)?,
        Format::FlinkCdc => flink::pipeline::read(text, notes)?,
        Format::FlinkSql => flink::script::read(text, notes)?,
        Format::Debezium => debezium::read(text, settings, notes)?,
        Format::Ticdc => return ticdc::fragment(text, notes),
    };
    manifest::print(&job, settings, notes)
}
