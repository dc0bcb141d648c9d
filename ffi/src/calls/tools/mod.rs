//! The tool information interface. Its control variables are Weft's settings, and its performance variables
//! are the engine's gauges; each kind is one category. There are no enumerations, events or sources.

mod controls;
mod gauges;

pub use gauges::ALL_HANDLES;

use crate::argument::{Numbers, TextPlace};
use crate::failure::Outcome;
use crate::{Abi, Arg, Calls, Failure};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many more times `MPI_T_init_thread` has been called than `MPI_T_finalize`.
static USERS: AtomicUsize = AtomicUsize::new(0);

struct Category {
    name: &'static str,
    meaning: &'static str,
    controls: usize,
    gauges: usize,
}

const CATEGORIES: &[Category] = &[
    Category {
        name: "settings",
        meaning: "Weft's environment variables",
        controls: weft_settings::ALL.len(),
        gauges: 0,
    },
    Category { name: "queues", meaning: "What this rank holds", controls: 0, gauges: weft::GAUGES.len() },
];

/// Room for a text, with its length. Either may be null.
pub struct Label(pub(crate) TextPlace, pub(crate) Numbers);

impl Label {
    fn give(self, text: &str) -> Outcome {
        match self.1.optional() {
            Some(room) if !self.0.is_null() => return self.0.write_within(room, text.as_bytes()),
            _ => self.1.give(text.len() as i64 + 1),
        }
        Ok(())
    }
}

fn refuse<T>(code: i32) -> Outcome<T> {
    Err(Failure::of_tool(code))
}

impl<A: Abi> Calls<A> {
    pub fn t_init_thread(required: Arg<i32>) -> Outcome<i32> {
        USERS.fetch_add(1, Relaxed);
        Ok(required.value)
    }

    pub fn t_finalize() -> Outcome {
        let left = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
        left.map(drop).or_else(|_| refuse(A::T_ERR_NOT_INITIALIZED))
    }

    fn if_ready<T>(value: T) -> Outcome<T> {
        if USERS.load(Relaxed) > 0 { Ok(value) } else { refuse(A::T_ERR_NOT_INITIALIZED) }
    }

    fn nth<T>(items: &'static [T], index: Arg<i32>) -> Outcome<&'static T> {
        Self::if_ready(items.get(index.value as usize))?.map_or_else(|| refuse(A::T_ERR_INVALID_INDEX), Ok)
    }

    fn index_of<'a>(mut names: impl Iterator<Item = &'a str>, name: Arg<&[u8]>) -> Outcome<usize> {
        let index = names.position(|known| known.as_bytes() == name.value);
        Self::if_ready(index)?.map_or_else(|| refuse(A::T_ERR_INVALID_NAME), Ok)
    }

    pub fn t_category_get_num() -> Outcome<usize> {
        Self::if_ready(CATEGORIES.len())
    }

    pub fn t_category_get_index(name: Arg<&[u8]>) -> Outcome<usize> {
        Self::index_of(CATEGORIES.iter().map(|category| category.name), name)
    }

    pub fn t_category_get_info(
        index: Arg<i32>,
        name: Label,
        meaning: Label,
        controls: Numbers,
        gauges: Numbers,
        categories: Numbers,
    ) -> Outcome {
        let category = Self::nth(CATEGORIES, index)?;
        controls.give(category.controls as i64);
        gauges.give(category.gauges as i64);
        categories.give(0);
        name.give(category.name).and(meaning.give(category.meaning))
    }

    pub fn t_category_get_cvars(index: Arg<i32>, room: usize, indices: Numbers) -> Outcome {
        indices.write((0..Self::nth(CATEGORIES, index)?.controls as i64).take(room))
    }

    pub fn t_category_get_pvars(index: Arg<i32>, room: usize, indices: Numbers) -> Outcome {
        indices.write((0..Self::nth(CATEGORIES, index)?.gauges as i64).take(room))
    }

    /// A category holds no events, nor other categories.
    pub fn t_category_get_nothing(index: Arg<i32>, _: usize, _: Numbers) -> Outcome {
        Self::nth(CATEGORIES, index).map(drop)
    }

    pub fn t_category_get_num_events(index: Arg<i32>) -> Outcome<usize> {
        Self::nth(CATEGORIES, index).map(|_| 0)
    }

    /// The number of events, of sources, and of changes to the categories.
    pub fn t_zero() -> Outcome<usize> {
        Self::if_ready(0)
    }

    pub fn t_no_index() -> Outcome {
        Self::if_ready(A::T_ERR_INVALID_INDEX).and_then(refuse)
    }

    pub fn t_no_name() -> Outcome {
        Self::if_ready(A::T_ERR_INVALID_NAME).and_then(refuse)
    }

    pub fn t_no_handle() -> Outcome {
        Self::if_ready(A::T_ERR_INVALID_HANDLE).and_then(refuse)
    }
}
