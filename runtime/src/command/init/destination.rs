//! The two files that `init` writes: the job, which may be shared, and its Secret.

use std::{
    ffi::OsStr,
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tailrace_core::fault::Result;
use tailrace_crds::message::printable;
use tailrace_import::urls::Texts;

use super::report::note;
use crate::command::{
    files::{self, bad_input},
    output::print,
};

/// Before the umask.
const SHARED: u32 = 0o666;
const PRIVATE: u32 = 0o600;

/// Where the files go, and whether they may replace others.
pub struct Destination {
    job: PathBuf,
    secret: PathBuf,
    force: bool,
}

impl Destination {
    pub fn new(job: PathBuf, force: bool) -> Result<Self> {
        if job == Path::new("-") || job.to_string_lossy().contains("://") {
            return Err(bad_input("--output must name a file, such as job.yaml"));
        }
        if !folder_of(&job).is_dir() {
            let folder = folder_of(&job).display();
            return Err(bad_input(format!("--output: there is no folder {folder}")));
        }
        let secret = match job.extension().and_then(OsStr::to_str) {
            Some("yml") => job.with_extension("secret.yml"),
            Some("yaml") => job.with_extension("secret.yaml"),
            _ => job.with_added_extension("secret.yaml"),
        };
        for path in [&job, &secret] {
            if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
                let path = path.display();
                return Err(bad_input(format!("--output: {path} is not a plain file")));
            }
        }
        Ok(Self { job, secret, force })
    }

    /// Before a person has answered questions in vain.
    pub fn warn_if_taken(&self) {
        if !self.force && self.job.exists() {
            let job = self.job.display();
            note(format_args!(
                "{job} exists; another job needs --output FILE, or --force"
            ));
        }
    }

    /// Returns the files as a shell's arguments. One that already has its text is left alone, so the
    /// same command can be run again.
    pub fn write(&self, texts: &Texts) -> Result<String> {
        let mut all = vec![(&self.job, &texts.job, SHARED, "the job")];
        if let Some(secret) = &texts.secret {
            all.push((
                &self.secret,
                secret,
                PRIVATE,
                "its Secret; keep it out of version control",
            ));
        }
        for &(path, text, ..) in &all {
            if !self.force && path.exists() && !holds(path, text) {
                return Err(bad_input(format!(
                    "{} exists, and holds something else; replace it with --force, or choose \
                     another file with --output",
                    path.display()
                )));
            }
        }
        print("");
        let mut arguments = Vec::new();
        for (path, text, mode, what) in all {
            let name = shell_word(path);
            if !self.force && holds(path, text) {
                print(format_args!("Kept {name}: {what}"));
            } else {
                self.create(path, text, mode)
                    .map_err(|error| bad_input(format!("cannot write {name}: {error}")))?;
                print(format_args!("Wrote {name}: {what}"));
            }
            arguments.push(name);
        }
        Ok(arguments.join(" "))
    }

    /// The file appears whole, and never has the mode of one that it replaces.
    fn create(&self, path: &Path, text: &str, mode: u32) -> io::Result<()> {
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder_of(path))?;
        file.write_all(text.as_bytes())?;
        if self.force {
            file.persist(path)?;
        } else {
            file.persist_noclobber(path)?;
        }
        Ok(())
    }
}

fn folder_of(file: &Path) -> &Path {
    match file.parent() {
        Some(folder) if folder != Path::new("") => folder,
        _ => Path::new("."),
    }
}

fn holds(path: &Path, text: &str) -> bool {
    files::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
}

fn shell_word(path: &Path) -> String {
    let mut text = printable(&path.to_string_lossy());
    if text.starts_with('-') {
        text.insert_str(0, "./");
    }
    if text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
