//! The one place where an outcome becomes an exit code.

use std::process::ExitCode;

use mr_node::cli::{self, Failure};

fn main() -> ExitCode {
    ExitCode::from(match cli::main() {
        Ok(()) => 0,
        Err(Failure::Job) => 1,
        Err(Failure::Usage) => 2,
        Err(Failure::Unavailable) => 3,
        Err(Failure::Interrupted) => 130,
    })
}
