//! The runner: a child of a node that runs its orders one at a time, and dies with it.
//!
//! The node passes a socket as standard input, so a job is free to print.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::exit;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Signal};

use crate::engine::Engine;
use crate::protocol::{self, Order, Product, RUNNER_FLAG, Report};
use crate::{Job, label, limits};

/// How often a runner looks whether its node is still there.
const WATCH: Duration = Duration::from_millis(50);

/// Runs `J` as this executable's job. Call it from `main`.
pub fn run<J: Job>() -> ! {
    label::embed::<J>();
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    if arguments.next().is_none_or(|flag| flag != RUNNER_FLAG) {
        eprintln!("This is a job for mr-node. Run it with: mr-node run {} INPUT...", program.display());
        exit(2);
    }
    serve(Engine::run_job::<J>)
}

/// Serves the node that started this process, and has `run` carry out each order.
pub fn serve(run: impl Fn(&mut Engine, Order) -> Result<Product>) -> ! {
    let Err(error) = try_serve(run);
    let _ = writeln!(io::stderr(), "the runner lost its node: {error:#}");
    end()
}

/// Ends this process, and all that its tasks started.
fn end() -> ! {
    let _ = process::kill_process_group(process::getpid(), Signal::KILL);
    exit(1)
}

fn try_serve(run: impl Fn(&mut Engine, Order) -> Result<Product>) -> Result<std::convert::Infallible> {
    let mut node = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // Heartbeats and the machine's owner come first. A system that refuses still gives right results.
    let _ = process::nice(10);

    // A thread of its own watches the socket, so that the node's death is seen in the middle of a task.
    let socket = node.try_clone()?;
    std::thread::spawn(move || {
        let mut watched = [PollFd::new(&socket, PollFlags::IN)];
        while poll(&mut watched, Some(&Timespec::default())).is_err() || !watched[0].revents().contains(PollFlags::HUP)
        {
            std::thread::sleep(WATCH);
        }
        end()
    });

    let mut engine = Engine::default();
    loop {
        let product = run(&mut engine, receive(&mut node)?);
        let report: Report = product.map_err(|error| format!("{error:#}"));
        // The node takes what was printed before the report as this attempt's log.
        io::stdout().flush()?;
        node.write_all(&protocol::frame(&report))?;
    }
}

fn receive(socket: &mut UnixStream) -> Result<Order> {
    let mut len = [0; 4];
    socket.read_exact(&mut len)?;
    let len = u32::from_be_bytes(len) as usize;
    ensure!(len <= limits::MESSAGE, "an order of {len} bytes is too long");
    let mut message = vec![0; len];
    socket.read_exact(&mut message)?;
    Ok(cbor4ii::serde::from_slice(&message)?)
}
