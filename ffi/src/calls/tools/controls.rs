//! Control variables: each setting, as text. They are read when MPI starts, so a tool cannot change them.

use super::{Label, refuse};
use crate::argument::{Handles, Number, Numbers, TextPlace};
use crate::failure::Outcome;
use crate::registry::{Object, object};
use crate::{Abi, Arg, Calls};
use weft_settings::ALL;

/// A setting's value.
struct Control(String);

object!(Control, 0, Arg, "control variable");

impl<A: Abi> Calls<A> {
    pub fn t_cvar_get_num() -> Outcome<usize> {
        Self::if_ready(ALL.len())
    }

    pub fn t_cvar_get_index(name: Arg<&[u8]>) -> Outcome<usize> {
        Self::index_of(ALL.iter().map(|setting| setting.name), name)
    }

    pub fn t_cvar_get_info(
        index: Arg<i32>,
        name: Label,
        verbosity: Numbers,
        datatype: Handles<A>,
        enumeration: Numbers,
        meaning: Label,
        bind: Numbers,
        scope: Numbers,
    ) -> Outcome {
        let setting = Self::nth(ALL, index)?;
        verbosity.give(A::T_VERBOSITY_USER_BASIC);
        datatype.give(A::CHAR);
        enumeration.give(A::T_ENUM_NULL);
        bind.give(A::T_BIND_NO_OBJECT);
        scope.give(A::T_SCOPE_READONLY);
        name.give(setting.name).and(meaning.give(setting.meaning))
    }

    pub fn t_cvar_handle_alloc(index: Arg<i32>, _object: Arg<*mut u8>) -> Outcome<(i32, usize)> {
        let setting = Self::nth(ALL, index)?;
        let value = setting.given().map_or(setting.default.into(), |(_, value)| value);
        let room = value.len() + 1;
        Ok((Control::add(|_| Control(value))?, room))
    }

    pub fn t_cvar_handle_free(place: Number) -> Outcome {
        let handle = place.get().value as isize;
        Self::control(handle)?;
        Control::release(handle as i32);
        place.set(A::T_CVAR_HANDLE_NULL.into());
        Ok(())
    }

    pub fn t_cvar_read(handle: isize, value: TextPlace) -> Outcome {
        value.write(Self::control(handle)?.0.as_bytes())
    }

    pub fn t_cvar_write(handle: isize, _: Arg<*mut u8>) -> Outcome {
        Self::control(handle).and(refuse(A::T_ERR_CVAR_SET_NEVER))
    }

    fn control(handle: isize) -> Outcome<&'static Control> {
        Self::if_ready(Control::find(handle as i32))?.map_or_else(|| refuse(A::T_ERR_INVALID_HANDLE), Ok)
    }
}
