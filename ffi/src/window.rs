//! A window with what a C program attaches to it, and the arguments that name a place in one.

use crate::abi::Abi;
use crate::argument::{Arg, Int};
use crate::attribute::Value;
use crate::calls::info::Hints;
use crate::datatypes::{self, Labels};
use crate::failure::{Outcome, lock};
use crate::handlers::Attached;
use crate::registry::{Object, object};
use crate::take::Take;
use std::ffi::c_int;
use std::sync::Mutex;
use weft::info::Info;
use weft::{Class, Flavour, Place, Window};

pub struct Win {
    pub(crate) window: Window,
    pub(crate) handle: i32,
    pub(crate) handler: Attached,
    pub(crate) labels: Labels,
    /// The standard's hints, as the program last gave them.
    pub(crate) hints: Mutex<Info>,
    /// What the predefined attributes point to.
    base: usize,
    size: isize,
    unit: c_int,
    flavour: c_int,
    model: c_int,
}

object!(Win, 8, Win, "window");

impl Win {
    pub(crate) fn register<A: Abi>(mut window: Window, given: Hints) -> Outcome<i32> {
        if crate::hooks::are_on() {
            window.close_express();
        }
        let own = window.segment(window.comm().rank() as i32)?;
        let flavour = match window.flavour() {
            Flavour::Created => A::WIN_FLAVOR_CREATE,
            Flavour::Allocated => A::WIN_FLAVOR_ALLOCATE,
            Flavour::Shared => A::WIN_FLAVOR_SHARED,
            Flavour::Dynamic => A::WIN_FLAVOR_DYNAMIC,
        };
        let (base, size, unit) = (own.base.expose_provenance(), own.len as isize, own.unit as c_int);
        let mut hints = usual_hints(&window);
        note_hints(&mut hints, given);
        let (handler, labels) = Default::default();
        Self::add(|handle| Win {
            window,
            handle,
            handler,
            labels,
            hints: hints.into(),
            base,
            size,
            unit,
            flavour,
            model: A::WIN_UNIFIED,
        })
    }

    pub(crate) fn predefined_attribute<A: Abi>(&self, keyval: i32) -> Option<Value> {
        let int =
            |place: &c_int| Value::kept_at(std::ptr::from_ref(place).expose_provenance(), *place as isize);
        let attributes = [
            (A::WIN_BASE, Value::address(self.base)),
            (A::WIN_SIZE, Value::kept_at((&raw const self.size).expose_provenance(), self.size)),
            (A::WIN_DISP_UNIT, int(&self.unit)),
            (A::WIN_CREATE_FLAVOR, int(&self.flavour)),
            (A::WIN_MODEL, int(&self.model)),
        ];
        attributes.into_iter().find(|(key, _)| A::is_key(keyval, *key)).map(|(_, value)| value)
    }
}

fn usual_hints(window: &Window) -> Info {
    let mut info = Info::default();
    info.set("no_locks", "false");
    info.set("accumulate_ordering", "rar,raw,war,waw");
    info.set("accumulate_ops", "same_op_no_op");
    info.set("same_size", "false");
    info.set("same_disp_unit", "false");
    if let Some(adjacent) = window.is_adjacent() {
        info.set("alloc_shared_noncontig", (!adjacent).to_string());
    }
    info
}

/// Takes the values of the keys that `known` has.
pub(crate) fn note_hints(known: &mut Info, given: Hints) {
    for (key, value) in given.map(lock).iter().flat_map(|given| given.iter()) {
        if known.get(key).is_some() {
            known.set(key, value);
        }
    }
}

impl<A: Abi> Take<A> {
    #[inline(always)]
    pub fn win_object(win: Arg<A::Handle>) -> Outcome<&'static Win> {
        Win::get(Self::handle(win)?, A::WIN_NULL)
    }

    #[inline(always)]
    pub fn win(win: Arg<A::Handle>) -> Outcome<&'static Window> {
        Ok(&Self::win_object(win)?.window)
    }

    #[inline(always)]
    pub fn target(
        rank: Arg<c_int>,
        displacement: Arg<i64>,
        count: Arg<impl Int>,
        datatype: Arg<A::Handle>,
    ) -> Outcome<Place<'static>> {
        let count = count.natural(Class::Count)?;
        let datatype = datatypes::of_elements::<A>(Self::handle(datatype)?, count)?;
        Ok(Place { rank: Self::dest(rank)?, displacement: displacement.value as isize, count, datatype })
    }

    pub fn window_size(size: Arg<i64>) -> Outcome<usize> {
        size.natural(Class::Size)
    }

    pub fn unit(unit: Arg<impl Int>) -> Outcome<usize> {
        let refuse = || unit.with(unit.value.into()).refuse(Class::Disp, "it must be positive");
        unit.natural(Class::Disp).ok().filter(|&unit| unit > 0).ok_or_else(refuse)
    }
}
