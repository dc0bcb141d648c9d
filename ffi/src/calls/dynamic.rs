//! Spawning other jobs, connecting to them, and the names of ports.

use crate::argument::{Handles, Numbers, TextPlace, Words, clip};
use crate::calls::info::{Hints, Shared};
use crate::communicator::Communicator;
use crate::failure::{Outcome, lock};
use crate::registry::Object;
use crate::{Abi, Arg, Calls, Failure, Take, runtime};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use weft::{Class, Comm, Command, Error};
use weft_settings::Value;

/// The handle of the intercommunicator to this job's parents, until it is freed. Zero is no handle.
static PARENT: AtomicI32 = AtomicI32::new(0);

/// A text that matters only at the root, and is checked there.
type RootText<'a> = Outcome<Arg<&'a [u8]>>;

impl<A: Abi> Calls<A> {
    pub(crate) fn adopt_parents(parents: Comm) -> Outcome {
        let handle = Communicator::add(|handle| Communicator::named(handle, parents, "MPI_COMM_PARENT"))?;
        PARENT.store(handle, Relaxed);
        Ok(())
    }

    pub(crate) fn forget_parents(freed: i32) {
        _ = PARENT.compare_exchange(freed, 0, Relaxed, Relaxed);
    }

    pub fn comm_get_parent() -> Outcome<i32> {
        Ok(Some(PARENT.load(Relaxed)).filter(|&handle| handle != 0).unwrap_or(A::COMM_NULL))
    }

    pub fn comm_spawn(
        command: Words,
        arguments: Words,
        ranks: Arg<i32>,
        info: Arg<i32>,
        root: usize,
        comm: &Communicator,
        codes: Numbers,
    ) -> Outcome<i32> {
        Self::spawn(comm, root, codes, || {
            Ok(vec![Self::command(command.text()?.value, arguments, ranks.natural(Class::Arg)?, info)?])
        })
    }

    #[expect(clippy::too_many_arguments, reason = "the standard's")]
    pub fn comm_spawn_multiple(
        count: Arg<i32>,
        commands: Words,
        arguments: Words,
        ranks: Numbers,
        infos: Handles<A>,
        root: usize,
        comm: &Communicator,
        codes: Numbers,
    ) -> Outcome<i32> {
        Self::spawn(comm, root, codes, || {
            let ranks = ranks.naturals(count.natural(Class::Arg)?, Class::Arg)?;
            infos.expect(ranks.len())?;
            let command = |(at, ranks)| {
                let arguments = if arguments.is_null() { arguments } else { arguments.element(at)? };
                Self::command(commands.element(at)?.text()?.value, arguments, ranks, infos.get(at))
            };
            ranks.into_iter().enumerate().map(command).collect()
        })
    }

    fn command(program: &[u8], arguments: Words, ranks: usize, info: Arg<i32>) -> Outcome<Command> {
        let pair = |(key, value): (&[u8], &[u8])| (key.to_vec(), value.to_vec());
        let directory = std::env::current_dir().unwrap_or_default();
        Ok(Command {
            words: [vec![program.to_vec()], arguments.list()?].concat(),
            ranks: ranks as u32,
            directory: directory.into_os_string().into_vec(),
            hints: Self::root_hints(info)?
                .map(|info| lock(info).iter().map(pair).collect())
                .unwrap_or_default(),
        })
    }

    fn root_hints(info: Arg<i32>) -> Outcome<Option<&'static Shared>> {
        Take::<A>::hints(info.with(A::from_int(info.value)))
    }

    fn spawn(
        comm: &Communicator,
        root: usize,
        codes: Numbers,
        commands: impl FnOnce() -> Outcome<Vec<Command>>,
    ) -> Outcome<i32> {
        let mut asked = 0;
        let count = |commands: &Vec<Command>| asked = commands.iter().map(|it| it.ranks as usize).sum();
        let spawned = comm.spawn(root, || commands().inspect(count).map_err(Failure::into_error));
        // Only the root knows how long the array is, unless the job has started.
        let (count, code) = spawned.as_ref().map_or((asked, A::ERR_SPAWN), |it| (it.peer_count(), 0));
        if codes.optional().is_some() {
            codes.write(std::iter::repeat_n(code.into(), count))?;
        }
        Self::child(comm, Some(spawned?))
    }

    pub fn open_port(_: Hints, name: TextPlace) -> Outcome {
        name.write(b"")?;
        name.write(runtime::engine()?.open_port()?.as_bytes())
    }

    pub fn close_port(name: Arg<&[u8]>) -> Outcome {
        Ok(runtime::engine()?.close_port(&String::from_utf8_lossy(name.value))?)
    }

    pub fn comm_accept(name: Words, _: Arg<i32>, root: usize, comm: &Communicator) -> Outcome<i32> {
        Self::child(comm, Some(comm.accept(root, || port_name(name.text()))?))
    }

    pub fn comm_connect(name: Words, info: Arg<i32>, root: usize, comm: &Communicator) -> Outcome<i32> {
        let target = || {
            let hints = Self::root_hints(info).map_err(Failure::into_error)?;
            let given = hints
                .and_then(|it| lock(it).get("timeout").map(|it| String::from_utf8_lossy(it).into_owned()));
            let refuse =
                |text| Error::new(Class::InfoValue, format!("timeout is {text:?}, but it must be seconds"));
            let patience = given.map(|text| Duration::parse(text.trim()).ok_or_else(|| refuse(text)));
            Ok((port_name(name.text())?, patience.transpose()?))
        };
        Self::child(comm, Some(comm.connect(root, target)?))
    }

    pub fn comm_join(socket: Arg<i32>) -> Outcome<i32> {
        socket.natural(Class::Arg)?;
        // SAFETY: the program keeps the descriptor open during the call; if it is not open, the call fails.
        let socket = unsafe { BorrowedFd::borrow_raw(socket.value) };
        let joined = Comm::alone(runtime::everyone()?.engine()).join(socket)?;
        match Communicator::predefined() {
            Some([_, alone]) => Self::child(alone, Some(joined)),
            None => Communicator::add(|handle| Communicator::new(handle, joined)),
        }
    }

    pub fn publish_name(service: Arg<&[u8]>, _: Hints, port: Arg<&[u8]>) -> Outcome {
        port.shorter_than(A::MAX_PORT_NAME as usize, Class::Port)?;
        Ok(runtime::engine()?.publish_name(service.value, port.value)?)
    }

    pub fn unpublish_name(service: Arg<&[u8]>, _: Hints, port: Arg<&[u8]>) -> Outcome {
        Ok(runtime::engine()?.unpublish_name(service.value, port.value)?)
    }

    pub fn lookup_name(service: Arg<&[u8]>, _: Hints, port: TextPlace) -> Outcome {
        port.write(&clip(&runtime::engine()?.look_up_name(service.value)?, A::MAX_PORT_NAME))
    }
}

fn port_name(name: RootText) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(name.map_err(Failure::into_error)?.value).into())
}
