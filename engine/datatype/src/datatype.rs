//! The datatype handle, and what can be asked of it without touching data.

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::error::{add, times};
use crate::layout::Layout;
use crate::signature::Signature;
use crate::{Basic, Error, InstructionSet, Packer, Recipe, Result};

/// How many constructors deep a datatype may be. It bounds the stack that packing and freeing need.
pub const MAX_NESTING: usize = 500;

/// A shared, immutable datatype. Cloning a predefined one costs nothing.
#[repr(transparent)]
pub struct Datatype(NonNull<Inner>);

// SAFETY: a `Datatype` is an `Arc<Inner>` or a `&'static Inner`, and `Inner` is `Send` and `Sync`.
unsafe impl Send for Datatype {}
// SAFETY: as above.
unsafe impl Sync for Datatype {}

/// In C order, so that what every send reads shares a cache line.
#[repr(C)]
struct Inner {
    size: usize,
    /// The largest count whose elements make one run.
    contiguous_up_to: usize,
    true_lower_bound: isize,
    extent: isize,
    is_committed: AtomicBool,
    is_static: bool,
    packer: OnceLock<Packer>,
    lower_bound: isize,
    true_extent: isize,
    depth: usize,
    has_large_counts: AtomicBool,
    signature: Signature,
    layout: OnceLock<Layout>,
    recipe: Recipe,
}

const fn contiguous_up_to(size: usize, extent: isize, is_one_run: bool) -> usize {
    if size == 0 || is_one_run && extent == size as isize { usize::MAX } else { is_one_run as usize }
}

impl Inner {
    const fn named(basic: Basic) -> Inner {
        let (size, extent) = (basic.size(), basic.extent() as isize);
        Inner {
            size,
            contiguous_up_to: contiguous_up_to(size, extent, size == basic.true_extent()),
            true_lower_bound: 0,
            extent,
            is_committed: AtomicBool::new(true),
            is_static: true,
            packer: OnceLock::new(),
            lower_bound: 0,
            true_extent: basic.true_extent() as isize,
            depth: 0,
            has_large_counts: AtomicBool::new(false),
            signature: Signature::of(basic),
            layout: OnceLock::new(),
            recipe: Recipe::Named(basic),
        }
    }
}

/// An array with one entry for each predefined type, built at compile time.
macro_rules! for_each_basic {
    ($entry:ty, |$index:ident| $value:expr) => {{
        let mut table = [const { MaybeUninit::<$entry>::uninit() }; Basic::ALL.len()];
        let mut $index = 0;
        while $index < table.len() {
            table[$index].write($value);
            $index += 1;
        }
        // SAFETY: the loop has written every entry.
        unsafe {
            std::mem::transmute::<[MaybeUninit<$entry>; Basic::ALL.len()], [$entry; Basic::ALL.len()]>(table)
        }
    }};
}

static NAMED: [Inner; Basic::ALL.len()] = for_each_basic!(Inner, |index| Inner::named(Basic::ALL[index]));
static HANDLES: [Datatype; Basic::ALL.len()] =
    for_each_basic!(Datatype, |index| Datatype(NonNull::from_ref(&NAMED[index])));

impl Datatype {
    #[inline]
    pub const fn basic(basic: Basic) -> &'static Datatype {
        &HANDLES[basic as usize]
    }

    /// Makes a datatype, in time and memory that follow the length of the recipe.
    pub fn new(recipe: Recipe) -> Result<Datatype> {
        let is_committed = match &recipe {
            Recipe::Named(basic) => return Ok(Datatype::basic(*basic).clone()),
            Recipe::Dup { old } => old.is_committed(),
            other => other.kind()?.is_some(),
        };
        let levels = match &recipe {
            Recipe::Subarray { axes, .. } => axes.len(),
            Recipe::Darray { axes, .. } => axes.len(),
            _ => 1,
        };
        let depth = levels + recipe.types().iter().map(|old| old.inner().depth).max().unwrap_or(0);
        if depth > MAX_NESTING {
            return Err(Error::TooDeep);
        }
        let layout = recipe.layout()?;
        let (lower_bound, extent) = layout.bounds.lower_and_extent()?;
        let (true_lower_bound, true_extent) = layout.bounds.true_lower_and_extent()?;
        let size = layout.data.form.size();
        let inner = Arc::new(Inner {
            size,
            contiguous_up_to: contiguous_up_to(size, extent, layout.data.form.is_run()),
            true_lower_bound,
            extent,
            is_committed: AtomicBool::new(is_committed),
            is_static: false,
            packer: OnceLock::new(),
            lower_bound,
            true_extent,
            depth,
            has_large_counts: AtomicBool::new(false),
            signature: Signature::derived(&recipe, size)?,
            layout: layout.into(),
            recipe,
        });
        // SAFETY: an `Arc` is never null.
        Ok(Datatype(unsafe { NonNull::new_unchecked(Arc::into_raw(inner).cast_mut()) }))
    }

    #[inline]
    fn inner(&self) -> &Inner {
        // SAFETY: the pointer is to a static, or this handle holds a count of its `Arc`.
        unsafe { self.0.as_ref() }
    }

    /// Chooses the type's kernels and allows its use in communication.
    pub fn commit(&self) {
        self.packer();
        self.inner().is_committed.store(true, Relaxed);
    }

    #[inline]
    pub fn is_committed(&self) -> bool {
        self.inner().is_committed.load(Relaxed)
    }

    /// Bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.inner().size
    }

    /// Bytes of data in `count` elements.
    #[inline]
    pub fn size_of(&self, count: usize) -> Result<usize> {
        count.checked_mul(self.size()).filter(|&bytes| bytes <= isize::MAX as usize).ok_or(Error::Overflow)
    }

    pub fn lower_bound(&self) -> isize {
        self.inner().lower_bound
    }

    pub fn upper_bound(&self) -> isize {
        self.lower_bound() + self.extent()
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.inner().extent
    }

    #[inline]
    pub fn true_lower_bound(&self) -> isize {
        self.inner().true_lower_bound
    }

    pub fn true_extent(&self) -> isize {
        self.inner().true_extent
    }

    /// The displacement of the data, if `count` elements are one run in packing order.
    #[inline]
    pub fn contiguous(&self, count: usize) -> Option<isize> {
        (count <= self.inner().contiguous_up_to).then_some(self.true_lower_bound())
    }

    /// The displacements between which all the data of `count` elements lies.
    pub fn span(&self, count: usize) -> Result<Range<isize>> {
        if count == 0 || self.size() == 0 {
            return Ok(0..0);
        }
        let last = times(count - 1, self.extent())?;
        let start = add(self.true_lower_bound(), last.min(0))?;
        let length = add(self.true_extent(), last.checked_abs().ok_or(Error::Overflow)?)?;
        Ok(start..add(start, length)?)
    }

    /// How the type was made.
    #[inline]
    pub fn recipe(&self) -> &Recipe {
        &self.inner().recipe
    }

    /// Records that a large-count constructor made the type, which changes how its contents are laid out.
    pub fn mark_large_counts(&self) {
        self.inner().has_large_counts.store(!self.inner().is_static, Relaxed);
    }

    pub fn has_large_counts(&self) -> bool {
        self.inner().has_large_counts.load(Relaxed)
    }

    /// Which predefined type this is, if it is one.
    #[inline]
    pub fn named(&self) -> Option<Basic> {
        if self.inner().is_static
            && let Recipe::Named(basic) = self.recipe()
        {
            Some(*basic)
        } else {
            None
        }
    }

    #[inline]
    pub(crate) fn signature(&self) -> &Signature {
        &self.inner().signature
    }

    pub(crate) fn layout(&self) -> &Layout {
        // Only predefined types, which are built at compile time, start without one.
        self.inner().layout.get_or_init(|| self.named().map_or(Layout::EMPTY, Layout::of))
    }

    #[inline]
    pub(crate) fn packer(&self) -> &Packer {
        self.inner().packer.get_or_init(|| Packer::new(self, InstructionSet::best()))
    }
}

/// A handle that does not keep its datatype alive.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Unowned(NonNull<Inner>);

// SAFETY: it is only ever used as a `&Datatype`.
unsafe impl Send for Unowned {}
// SAFETY: as above.
unsafe impl Sync for Unowned {}

impl Datatype {
    /// # Safety
    /// The datatype outlives every use of the result.
    #[inline(always)]
    pub unsafe fn unowned(&self) -> Unowned {
        Unowned(self.0)
    }
}

impl Deref for Unowned {
    type Target = Datatype;

    #[inline(always)]
    fn deref(&self) -> &Datatype {
        // SAFETY: the two are laid out alike, and the maker keeps the datatype alive.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }
}

impl Clone for Datatype {
    #[inline]
    fn clone(&self) -> Datatype {
        if !self.inner().is_static {
            // SAFETY: the pointer came from `Arc::into_raw`, and `self` keeps it alive.
            unsafe { Arc::increment_strong_count(self.0.as_ptr()) };
        }
        Datatype(self.0)
    }
}

impl Drop for Datatype {
    #[inline]
    fn drop(&mut self) {
        if !self.inner().is_static {
            // SAFETY: the pointer came from `Arc::into_raw`, and this gives up the handle's own count.
            unsafe { Arc::decrement_strong_count(self.0.as_ptr()) };
        }
    }
}

/// Handles are equal if they are clones of one another.
impl PartialEq for Datatype {
    fn eq(&self, other: &Datatype) -> bool {
        self.0 == other.0
    }
}

impl Eq for Datatype {}

impl fmt::Debug for Datatype {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.named() {
            Some(basic) => formatter.write_str(basic.name()),
            None => self.recipe().fmt(formatter),
        }
    }
}
