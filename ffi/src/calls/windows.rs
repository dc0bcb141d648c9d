//! Making, describing and freeing windows.

use crate::argument::{Place, clip};
use crate::calls::info::Hints;
use crate::failure::{Outcome, lock};
use crate::registry::Object;
use crate::window::{Win, note_hints};
use crate::{Abi, Arg, Calls};
use weft::{Class, Comm, Window};

impl<A: Abi> Calls<A> {
    pub fn win_create(
        base: Arg<*mut u8>,
        size: usize,
        unit: usize,
        hints: Hints,
        comm: &Comm,
    ) -> Outcome<i32> {
        if base.value.is_null() && size > 0 {
            return Err(base
                .with("NULL")
                .refuse(Class::Base, "the window has a size; use a dynamic one for MPI_BOTTOM"));
        }
        // SAFETY: the program has promised the memory until it frees the window.
        Win::register::<A>(unsafe { Window::create(comm, base.value, size, unit) }?, hints)
    }

    pub fn win_allocate(size: usize, unit: usize, hints: Hints, comm: &Comm) -> Outcome<(usize, i32)> {
        Self::with_base(Window::allocate(comm, size, unit)?, hints)
    }

    pub fn win_allocate_shared(size: usize, unit: usize, hints: Hints, comm: &Comm) -> Outcome<(usize, i32)> {
        let apart = hints.is_some_and(|it| lock(it).get("alloc_shared_noncontig") == Some(b"true"));
        Self::with_base(Window::allocate_shared(comm, size, unit, !apart)?, hints)
    }

    fn with_base(window: Window, hints: Hints) -> Outcome<(usize, i32)> {
        let base = window.segment(window.comm().rank() as i32)?.base;
        Ok((base.expose_provenance(), Win::register::<A>(window, hints)?))
    }

    pub fn win_create_dynamic(hints: Hints, comm: &Comm) -> Outcome<i32> {
        Win::register::<A>(Window::dynamic(comm)?, hints)
    }

    pub fn win_attach(window: &Window, base: Arg<*mut u8>, size: usize) -> Outcome {
        // SAFETY: the program has promised the memory until it detaches it.
        Ok(unsafe { window.attach(base.value, size) }?)
    }

    pub fn win_detach(window: &Window, base: Arg<*mut u8>) -> Outcome {
        Ok(window.detach(base.value)?)
    }

    pub fn win_shared_query(window: &Window, rank: i32) -> Outcome<(usize, usize, usize)> {
        let segment = window.segment(rank)?;
        Ok((segment.len, segment.unit, segment.base.expose_provenance()))
    }

    pub fn win_free(place: Place<A>) -> Outcome {
        let win = Win::get(place.get(), A::WIN_NULL)?;
        win.labels.attributes.clear(win.handle)?;
        // SAFETY: the handle is freed next.
        let freed = unsafe { win.window.free() };
        if !freed.as_ref().is_err_and(|error| error.class() == Class::RmaSync) {
            Win::free(place, A::WIN_NULL)?;
        }
        Ok(freed?)
    }

    pub fn win_get_group(window: &Window) -> Outcome<i32> {
        Self::group_handle(window.comm().group().clone())
    }

    pub fn win_set_name(win: &Win, name: Arg<&[u8]>) -> Outcome {
        *lock(&win.labels.name) = clip(name.value, A::MAX_OBJECT_NAME);
        Ok(())
    }

    pub fn win_get_name(win: Arg<i32>) -> Outcome<Vec<u8>> {
        if win.value == A::WIN_NULL {
            return Ok("MPI_WIN_NULL".into());
        }
        Ok(lock(&Win::get(win, A::WIN_NULL)?.labels.name).clone())
    }

    pub fn win_set_info(win: &Win, hints: Hints) -> Outcome {
        note_hints(&mut lock(&win.hints), hints);
        Ok(())
    }

    pub fn win_get_info(win: &Win) -> Outcome<i32> {
        Self::add_info(lock(&win.hints).clone())
    }
}
