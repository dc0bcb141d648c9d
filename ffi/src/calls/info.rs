//! Info objects. These calls work before `MPI_Init` and after `MPI_Finalize`.

use crate::argument::{Number, Place, TextPlace};
use crate::failure::{Outcome, lock};
use crate::registry::{Object, object};
use crate::{Abi, Arg, Calls};
use std::os::unix::ffi::OsStrExt;
use std::sync::{LazyLock, Mutex};
use weft::Class;
use weft::info::Info;

pub(crate) type Shared = Mutex<Info>;

/// An info object that may be null.
pub(crate) type Hints = Option<&'static Shared>;

object!(Shared, 7, Info, "info object");

/// `MPI_INFO_ENV`: how this process was started.
pub(crate) static ENVIRONMENT: LazyLock<Shared> = LazyLock::new(|| {
    let mut info = Info::default();
    let words: Vec<_> = std::env::args_os().map(|word| word.as_bytes().to_vec()).collect();
    if let Some((command, arguments)) = words.split_first() {
        info.set("command", command);
        if !arguments.is_empty() {
            info.set("argv", arguments.join(&b' '));
        }
    }
    if let Ok(directory) = std::env::current_dir() {
        info.set("wdir", directory.as_os_str().as_bytes());
    }
    info.set("arch", std::env::consts::ARCH);
    Mutex::new(info)
});

impl<A: Abi> Calls<A> {
    pub(crate) fn add_info(info: Info) -> Outcome<i32> {
        Shared::add(|_| Mutex::new(info))
    }

    pub fn info_create() -> Outcome<i32> {
        Self::add_info(Info::default())
    }

    pub fn info_create_env(_argc: Arg<i32>) -> Outcome<i32> {
        Self::info_dup(&ENVIRONMENT)
    }

    pub fn info_dup(info: &Shared) -> Outcome<i32> {
        let copy = lock(info).clone();
        Self::add_info(copy)
    }

    pub fn info_free(info: Place<A>) -> Outcome {
        if info.get().value == A::INFO_ENV {
            return Err(Shared::refuse_to_free(info.get()));
        }
        Shared::free(info, A::INFO_NULL)
    }

    pub fn info_set(info: &Shared, key: Arg<&[u8]>, value: Arg<&[u8]>) -> Outcome {
        value.shorter_than(A::MAX_INFO_VAL as usize + 1, Class::InfoValue)?;
        lock(info).set(Self::key(key)?, value.value);
        Ok(())
    }

    pub fn info_delete(info: &Shared, key: Arg<&[u8]>) -> Outcome {
        let deleted = lock(info).delete(Self::key(key)?);
        deleted.then_some(()).ok_or_else(|| key.quoted().refuse(Class::InfoNoKey, "it is not set"))
    }

    pub fn info_get(info: &Shared, key: Arg<&[u8]>, longest: usize, value: TextPlace) -> Outcome<bool> {
        Self::if_set(info, key, |text| value.write(&text[..text.len().min(longest)]))
    }

    pub fn info_get_string(info: &Shared, key: Arg<&[u8]>, room: Number, value: TextPlace) -> Outcome<bool> {
        Self::if_set(info, key, |text| value.write_within(room, text))
    }

    pub fn info_get_valuelen(info: &Shared, key: Arg<&[u8]>, length: Number) -> Outcome<bool> {
        Self::if_set(info, key, |text| {
            length.set(text.len() as i64);
            Ok(())
        })
    }

    pub fn info_get_nkeys(info: &Shared) -> Outcome<usize> {
        Ok(lock(info).len())
    }

    pub fn info_get_nthkey(info: &Shared, n: Arg<i32>, key: TextPlace) -> Outcome {
        let info = lock(info);
        match info.iter().nth(n.natural(Class::Arg)?) {
            Some((text, _)) => key.write(text),
            None => Err(n.refuse(Class::Arg, format_args!("the info object has {} keys", info.len()))),
        }
    }

    fn if_set(info: &Shared, key: Arg<&[u8]>, give: impl FnOnce(&[u8]) -> Outcome) -> Outcome<bool> {
        Ok(lock(info).get(Self::key(key)?).map(give).transpose()?.is_some())
    }

    fn key(key: Arg<&[u8]>) -> Outcome<&[u8]> {
        if key.value.is_empty() {
            return Err(key.quoted().refuse(Class::InfoKey, "a key must not be empty"));
        }
        key.shorter_than(A::MAX_INFO_KEY as usize + 1, Class::InfoKey).map(|()| key.value)
    }
}
