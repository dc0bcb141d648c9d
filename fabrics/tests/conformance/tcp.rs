//! TCP, on loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ptr::NonNull;

use rustix::process::{Resource, Rlimit};
use weft_fabrics::tcp::open;
use weft_fabrics::{Label, Post};

use crate::rig::{self, Item, Node, Rig, job, noise};

crate::suite::conformance!(open);

/// A card ends with its loopback entry, and that with the port.
fn port(card: &mut [u8]) -> &mut [u8; 2] {
    card.last_chunk_mut().unwrap()
}

fn visit(node: &Node) -> TcpStream {
    TcpStream::connect((Ipv4Addr::LOCALHOST, u16::from_ne_bytes(*port(&mut node.fabric.card())))).unwrap()
}

/// Whether the other end has hung up, after saying whatever it had to.
fn is_dropped(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    !stream.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Rank 0, whose first call to rank 1 has reached the returned listener instead.
fn misdirected(real: &Node) -> (Node, TcpListener) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut card = real.fabric.card();
    *port(&mut card) = listener.local_addr().unwrap().port().to_ne_bytes();
    let mut caller = Node::new(open, job(0, 2));
    caller.fabric.connect(1, &card).unwrap();
    caller.fabric.dial(1);
    (caller, listener)
}

fn overhear(caller: &mut Node, mut stream: &TcpStream) -> Vec<u8> {
    stream.set_nonblocking(true).unwrap();
    let (mut heard, deadline) = (Vec::new(), rig::Deadline::new());
    while heard.is_empty() {
        deadline.check();
        caller.poll().unwrap();
        _ = stream.read_to_end(&mut heard);
    }
    heard
}

#[test]
fn ranks_that_call_at_once_keep_one_connection() {
    if rig::is_alone() {
        let mut rig = Rig::new(open, 2);
        let before = rig::open_descriptors();
        rig.until(|nodes| nodes[0].reach(1) & nodes[1].reach(0));
        rig.until(|_| rig::open_descriptors() == before + 2);
    }
}

#[test]
fn junk_and_silence_are_dropped_while_the_job_goes_on() {
    let mut rig = Rig::new(open, 2);
    let visitors = [0, 1, 100, 208, 5000].map(|len| {
        let mut visitor = visit(&rig.nodes[1]);
        visitor.write_all(&noise(0, len)).unwrap();
        visitor
    });
    drop(visit(&rig.nodes[1]));
    rig.deliver(0, 1, b"undisturbed");
    rig.until_without(1, |_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        visitors.iter().all(is_dropped)
    });
    rig.deliver(1, 0, b"still");
}

#[test]
fn a_silent_crowd_cannot_use_up_the_descriptors() {
    if rig::is_alone() {
        let mut rig = Rig::new(open, 3);
        let before = rig::open_descriptors();
        let mut crowd = Vec::new();
        for _ in 0..400 {
            crowd.push(visit(&rig.nodes[1]));
            rig.nodes[1].poll().unwrap();
        }
        rig.deliver(0, 1, b"through the crowd");
        assert!(rig::open_descriptors() <= before + crowd.len() + 2 + 64);

        // With none to spare, the crowd's are taken back.
        rig.nodes[2].fabric.dial(1);
        let limit = rustix::process::getrlimit(Resource::Nofile);
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(600), ..limit }).unwrap();
        let _rest: Vec<_> = std::iter::from_fn(|| crowd[0].try_clone().ok()).collect();
        rig.deliver(2, 1, b"at the limit");
    }
}

#[test]
fn a_recorded_hello_opens_nothing() {
    let mut callee = Node::new(open, job(1, 2));
    let (mut caller, listener) = misdirected(&callee);
    let hello = overhear(&mut caller, &listener.accept().unwrap().0);
    let mut replay = visit(&callee);
    replay.write_all(&hello).unwrap();
    let challenge = overhear(&mut callee, &replay);
    replay.write_all(&challenge).unwrap();
    let limits = callee.fabric.connect(0, &caller.fabric.card()).unwrap();
    Rig { nodes: vec![callee], limits }.until(|_| is_dropped(&replay));
}

#[test]
fn a_caller_does_not_take_a_stranger_for_its_peer() {
    let (mut caller, listener) = misdirected(&Node::new(open, job(1, 2)));
    let (mut stream, _) = listener.accept().unwrap();
    let hello = overhear(&mut caller, &stream);
    stream.write_all(&hello).unwrap();
    let text = caller.fault(|_| ());
    assert!(text.contains("another program answered"), "{text}");
}

#[test]
fn a_caller_that_is_hung_up_on_calls_again() {
    let (mut caller, listener) = misdirected(&Node::new(open, job(1, 2)));
    drop(listener.accept().unwrap());
    listener.set_nonblocking(true).unwrap();
    let deadline = rig::Deadline::new();
    while listener.accept().is_err() {
        deadline.check();
        if caller.job.alarm.take() {
            caller.poll().unwrap();
        }
    }
}

#[test]
fn a_peer_that_cannot_be_called_is_named_with_its_address() {
    let (mut caller, listener) = misdirected(&Node::new(open, job(1, 2)));
    // The accepted socket keeps the port from becoming someone else's.
    let address = listener.local_addr().unwrap();
    let holder = listener.accept().unwrap();
    rustix::net::shutdown(&holder.0, rustix::net::Shutdown::Both).unwrap();
    drop(listener);
    let text = caller.fault(|_| ());
    assert!(text.contains(&format!("{address}: refused")), "{text}");
}

#[test]
fn writing_to_a_lost_peer_raises_no_signal() {
    if rig::is_alone() {
        // SAFETY: restores the default, which C programs have and Rust's runtime changes.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let mut rig = Rig::pair(open);
        rig.nodes.pop();
        let data = noise(0, 1 << 20);
        for token in 0..10 {
            // SAFETY: `data` outlives the last poll.
            unsafe { rig.nodes[0].fabric.stream(1, Label { flow: 0, offset: 0 }, data[..].into(), token) };
        }
        rig.nodes[0].fault(|_| ());
        assert!(!rig.nodes[0].seen.failed.is_empty());
    }
}

#[test]
fn a_long_stream_lands_in_the_receivers_memory() {
    let mut rig = Rig::pair(open);
    let data = noise(0, 64 << 20);
    // SAFETY: `data` outlives the completion.
    let post =
        unsafe { rig.nodes[0].fabric.stream(1, Label { flow: 5, offset: 0 }, NonNull::from(&data[..]), 9) };
    assert_eq!(post, Post::Posted);
    let expected = [Item::Flow(5, data.clone())];
    rig.until_without(0, |nodes| nodes[1].got(0) == expected);
    assert_eq!(rig.nodes[0].seen.completed, [9]);
    assert!(rig.nodes[1].seen.landed > 0);
}
