//! Tries the network between nodes. A port is open only for the length of its task, and answers with the node's name.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::host::node_name;
use crate::model::doctor_facts::Reached;
use crate::protocol::node_task::Ring;

/// Below the ports that Linux gives to outgoing connections, and below PyTorch's defaults.
pub(crate) const PORTS: Range<u16> = 20_000..29_000;
/// A launcher may start the next node this much later.
const FOR_THE_OTHERS: Duration = Duration::from_secs(8);
const TO_CONNECT: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(20);

fn listen(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind(&[SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()][..])
}

pub(super) fn free_port() -> io::Result<u16> {
    let mut tries = std::iter::repeat_with(|| fastrand::u16(PORTS)).take(100);
    tries.find(|&port| listen(port).is_ok()).ok_or(ErrorKind::AddrInUse.into())
}

/// What became of each address of the next node.
pub(super) fn reach(ring: &Ring) -> io::Result<Vec<Reached>> {
    let (name, until) = (node_name(), Instant::now() + FOR_THE_OTHERS);
    let at = ring.nodes.iter().position(|(node, _)| *node == name).ok_or(ErrorKind::NotFound)?;
    let ((_, own), (next, addresses)) = (&ring.nodes[at], &ring.nodes[(at + 1) % ring.nodes.len()]);
    let listener = listen(ring.port)?;
    listener.set_nonblocking(true)?;
    std::thread::scope(|scope| {
        let try_one = |address| move || connect(SocketAddr::new(address, ring.port), next, until);
        let tries = addresses.iter().map(|&address| std::thread::Builder::new().spawn_scoped(scope, try_one(address)));
        let tries = tries.collect::<io::Result<Vec<_>>>()?;
        let mut awaited = own.len();
        while (awaited > 0 || tries.iter().any(|one| !one.is_finished())) && Instant::now() < until {
            match listener.accept() {
                Ok((mut caller, _)) => {
                    awaited = awaited.saturating_sub(caller.write_all(name.as_bytes()).is_ok().into())
                }
                Err(_) => std::thread::sleep(TICK),
            }
        }
        Ok(tries.into_iter().map(|one| one.join().unwrap_or(Reached::Unknown)).collect())
    })
}

fn connect(address: SocketAddr, node: &str, until: Instant) -> Reached {
    loop {
        let mut answer = String::new();
        let asked = TcpStream::connect_timeout(&address, TO_CONNECT).and_then(|stream| {
            stream.set_read_timeout(Some(TO_CONNECT)).and_then(|()| stream.take(300).read_to_string(&mut answer))
        });
        match asked.map_err(|error| error.kind()) {
            Ok(_) if answer == node => return Reached::Yes,
            Ok(_) => return Reached::No("another machine answers at that address".into()),
            Err(ErrorKind::ConnectionRefused) if Instant::now() < until => std::thread::sleep(TICK),
            // The node may not have started listening, or may have stopped.
            Err(ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::WouldBlock) => {
                return Reached::Unknown;
            }
            Err(kind) => return Reached::No(kind.to_string()),
        }
    }
}
