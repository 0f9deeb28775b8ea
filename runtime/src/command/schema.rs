//! `tailrace schema`.

use tailrace_crds::json_schema;

use super::output::print;

pub fn run() {
    print(format_args!("{:#}", json_schema::of_job_files()));
}
