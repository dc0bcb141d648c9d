//! Chooses a kernel for each part of a normal form.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Loop, Mixed, Step};
use crate::InstructionSet;
use crate::form::{FEW_RUNS, Form, Node, Shape};
#[cfg(target_arch = "x86_64")]
use crate::kernel::Compressed;
use crate::kernel::{Kernel, Offsets, Places, Stride};

pub(super) struct Compiler {
    set: InstructionSet,
    /// A form that is shared is compiled once.
    done: HashMap<*const Node, Step>,
}

impl Compiler {
    pub fn new(set: InstructionSet) -> Compiler {
        Compiler { set, done: HashMap::new() }
    }

    pub fn step(&mut self, form: &Form) -> Step {
        let Form::Nested(node) = form else { return Step::Run };
        if let Some(step) = self.done.get(&Arc::as_ptr(node)) {
            return step.clone();
        }
        let step = self.flat(form).unwrap_or_else(|| match &node.shape {
            Shape::Strided { count, stride, item } => self.strided(*count, *stride, item),
            Shape::Listed { offsets, item } => self.listed(offsets.clone(), item),
            Shape::Mixed { places, .. } if form.runs() == places.len() => Step::Uneven(places.clone()),
            Shape::Mixed { places, items } => {
                let items = items.iter().map(|item| self.step(item)).collect();
                Step::Mixed(Arc::new(Mixed { places: places.clone(), items }))
            }
        });
        self.done.insert(Arc::as_ptr(node), step.clone());
        step
    }

    /// One kernel for all of a form, whatever its nesting.
    fn flat(&mut self, form: &Form) -> Option<Step> {
        #[cfg(target_arch = "x86_64")]
        if self.set == InstructionSet::Avx512
            && let Some(windows) = Compressed::of_list(form)
        {
            return Some(Step::Compressed(Arc::new(windows)));
        }
        // A small grid of equal blocks is quicker as one list than as a call for each row.
        let Shape::Strided { item, .. } = form.shape()? else { return None };
        let block = form.shortest_run();
        if item.is_run() || form.runs() > 4 * FEW_RUNS || form.runs() * block != form.size() {
            return None;
        }
        let mut offsets = Vec::with_capacity(form.runs());
        form.for_each_run(0, &mut |offset, _| offsets.push(i32::try_from(offset).ok()));
        Some(self.listed(offsets.into_iter().collect::<Option<_>>()?, &Form::Run(block)))
    }

    pub fn strided(&mut self, count: usize, stride: isize, item: &Form) -> Step {
        #[cfg(target_arch = "x86_64")]
        if self.set == InstructionSet::Avx512
            && let Some(windows) = Compressed::of_copies(count, stride, item)
        {
            return Step::Compressed(Arc::new(windows));
        }
        Step::Strided(self.repeat(count, Stride(stride), item, None))
    }

    fn listed(&mut self, offsets: Arc<[i32]>, item: &Form) -> Step {
        Step::Listed(self.repeat(offsets.len(), Offsets::of(&offsets), item, Some(offsets)))
    }

    fn repeat<P: Places>(
        &mut self,
        count: usize,
        places: P,
        item: &Form,
        _list: Option<Arc<[i32]>>,
    ) -> Arc<Loop<P>> {
        let (item_size, kernel) = (item.size(), Kernel::choose(places, item, self.set));
        Arc::new(Loop {
            count,
            size: count * item_size,
            item_size,
            places,
            kernel,
            item: self.step(item),
            _list,
        })
    }
}
