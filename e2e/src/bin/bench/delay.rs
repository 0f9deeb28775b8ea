//! A way to a server that makes each round trip longer.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

const MOST_DELAYED_READS: usize = 1024;

/// Returns a port on loopback, which is served until the benchmark ends.
pub fn before(server_port: u16, delay: Duration) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || relay(&client, server_port, delay));
        }
    });
    Ok(port)
}

/// All of the delay is on the answers, which are the fewer bytes.
fn relay(mut client: &TcpStream, server_port: u16, delay: Duration) -> Result<()> {
    let server = &TcpStream::connect(("127.0.0.1", server_port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (answers, delayed) = mpsc::sync_channel(MOST_DELAYED_READS);
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = client.read(&mut buffer)
                && { server }.write_all(&buffer[..length]).is_ok()
            {}
            server.shutdown(Shutdown::Both)
        });
        scope.spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = { server }.read(&mut buffer) {
                let _ = answers.send((Instant::now() + delay, buffer[..length].to_vec()));
            }
        });
        for (due, answer) in delayed {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = client.write_all(&answer);
        }
        Ok(client.shutdown(Shutdown::Both)?)
    })
}
