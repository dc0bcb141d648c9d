//! Rank 0 serves a socket and MPI from one tokio thread: it has the other ranks square each number that comes.
//!
//!     mpiexec -n 3 server 1000
//!
//! A client in the same process asks that many questions, with pauses. `server stuck` shows a hang in Rust.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use weft::{Collective, Comm, Engine, Mode};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const QUESTION: i32 = 1;
const ANSWER: i32 = 2;
/// Long enough to need its receiver's help.
const LONG: usize = 50_000;

async fn work(world: Comm) -> Result {
    loop {
        let (numbers, status) = world.irecv_vec(vec![0u64; LONG], 0, QUESTION)?.await?;
        if status.bytes == 0 {
            return Ok(());
        }
        world.isend_vec(vec![numbers[0] * numbers[0]], 0, ANSWER, Mode::Synchronous)?.await?;
    }
}

async fn serve(world: Comm, socket: UnixStream) -> Result {
    socket.set_nonblocking(true)?;
    let socket = tokio::net::UnixStream::from_std(socket)?;
    loop {
        let mut bytes = [0; 8];
        match socket.async_io(tokio::io::Interest::READABLE, || socket.try_read(&mut bytes)).await? {
            0 => break,
            _ => {
                let number = u64::from_ne_bytes(bytes);
                let worker = 1 + (number % (world.size() as u64 - 1)) as i32;
                let answer = world.irecv_vec(vec![0u64], worker, ANSWER)?;
                let question = vec![number; if number % 10 == 0 { LONG } else { 1 }];
                world.isend_vec(question, worker, QUESTION, Mode::Standard)?.await?;
                socket.try_write(&answer.await?.0[0].to_ne_bytes())?;
            }
        }
    }
    (1..world.size() as i32).try_for_each(|worker| Ok(world.send_slice::<u64>(&[], worker, QUESTION)?))
}

fn ask(mut socket: UnixStream, questions: u64) -> Result {
    for number in 0..questions {
        let pause = if number == questions / 2 { 1_000_000 } else { number % 7 * 20 };
        let before = processor_time();
        std::thread::sleep(Duration::from_micros(pause));
        if number == questions / 2 {
            println!("an idle second took {} us", (processor_time() - before).as_micros());
        }
        let mut bytes = [0; 8];
        socket.write_all(&number.to_ne_bytes())?;
        socket.read_exact(&mut bytes)?;
        assert_eq!(u64::from_ne_bytes(bytes), number * number);
    }
    Ok(())
}

fn processor_time() -> Duration {
    unsafe extern "C" {
        safe fn clock() -> libc::clock_t;
    }
    Duration::from_micros(clock() as u64)
}

fn main() -> Result {
    let engine = Engine::start()?;
    let world = Comm::world(&engine)?;
    let Ok(questions) = std::env::args().nth(1).unwrap_or("100".into()).parse() else {
        return Ok(world.recv_slice(&mut [0u64], 0, ANSWER).map(drop)?);
    };
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        if world.rank() > 0 {
            work(world.clone()).await?;
        } else {
            let (near, far) = UnixStream::pair()?;
            let client = std::thread::spawn(move || ask(far, questions));
            // This one is awaited throughout, beside the others.
            let last = world.clone();
            let farewell = tokio::spawn(async move { last.irecv_vec(vec![0u8], 0, 0)?.await });
            tokio::spawn(serve(world.clone(), near)).await??;
            world.send_slice(&[1u8], 0, 0)?;
            farewell.await??;
            client.join().expect("every answer is right")?;
        }
        engine.completion(Collective::barrier(&world)?.start()?).await?;
        Result::Ok(())
    })?;
    Ok(engine.shut_down()?)
}
