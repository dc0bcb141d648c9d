//! Parts of multidimensional arrays: subarrays and distributed arrays.

use crate::error::{require, times};
use crate::layout::{Block, Layout};
use crate::{Datatype, MAX_NESTING, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    C,
    Fortran,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubarrayAxis {
    pub size: usize,
    pub subsize: usize,
    pub start: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Block,
    Cyclic,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DarrayAxis {
    pub size: usize,
    pub distribution: Distribution,
    /// The block length; `None` is `MPI_DISTRIBUTE_DFLT_DARG`.
    pub argument: Option<usize>,
    pub processes: usize,
}

/// What is taken along one axis: up to `block` elements from `start`, and again every `period`.
struct Selection {
    size: usize,
    start: usize,
    block: usize,
    period: usize,
}

pub(crate) fn subarray(axes: &[SubarrayAxis], order: Order, old: &Datatype) -> Result<Layout> {
    let select = |(axis, &SubarrayAxis { size, subsize, start })| {
        require!(size > 0, "dimension {axis} of the array has size 0");
        require!(
            subsize <= size && start <= size - subsize,
            "in dimension {axis}, {subsize} elements from {start} do not fit in an array of {size}"
        );
        Ok(Selection { size, start, block: subsize, period: size })
    };
    selected(axes.iter().enumerate().map(select).collect::<Result<_>>()?, order, old)
}

pub(crate) fn darray(
    processes: usize,
    rank: usize,
    axes: &[DarrayAxis],
    order: Order,
    old: &Datatype,
) -> Result<Layout> {
    require!(rank < processes, "rank {rank} is not among {processes} processes");
    let grid = axes.iter().fold(1, |grid: usize, axis| grid.saturating_mul(axis.processes));
    require!(grid == processes, "the process grid has {grid} places for {processes} processes");
    // The process grid is in row-major order, whatever the order of the array.
    let mut ranks_per_step = processes;
    let select = |(axis, &DarrayAxis { size, distribution, argument, processes })| {
        require!(size > 0, "dimension {axis} of the array has size 0");
        let block = match distribution {
            Distribution::Block => argument.unwrap_or(size.div_ceil(processes)),
            Distribution::Cyclic => argument.unwrap_or(1),
            Distribution::None => size,
        };
        require!(block > 0, "dimension {axis} is distributed in blocks of 0");
        let period = block.saturating_mul(processes);
        require!(
            distribution != Distribution::Block || period >= size,
            "in dimension {axis}, {processes} blocks of {block} do not cover {size} elements"
        );
        ranks_per_step /= processes;
        let start = block.saturating_mul(rank / ranks_per_step % processes).min(size);
        Ok(Selection { size, start, block, period })
    };
    selected(axes.iter().enumerate().map(select).collect::<Result<_>>()?, order, old)
}

fn selected(mut axes: Vec<Selection>, order: Order, old: &Datatype) -> Result<Layout> {
    let dimensions = axes.len();
    require!(
        (1..=MAX_NESTING).contains(&dimensions),
        "an array has from 1 to {MAX_NESTING} dimensions, not {dimensions}"
    );
    if order == Order::C {
        axes.reverse();
    }
    let (mut layout, mut stride) = (old.layout().clone(), old.extent());
    for Selection { size, start, block, period } in axes {
        let (periods, rest) = ((size - start) / period, (size - start) % period);
        let whole = if periods > 0 { layout.repeated(block, stride)? } else { Layout::EMPTY };
        let blocks = [
            Block {
                displacement: times(start, stride)?,
                length: periods,
                stride: times(period.min(size), stride)?,
                item: &whole,
            },
            Block {
                displacement: times(size - rest, stride)?,
                length: rest.min(block),
                stride,
                item: &layout,
            },
        ];
        layout = if rest >= block && periods > 0 {
            // The last period is short but its block is whole, so the stride goes on.
            let [regular, _] = blocks;
            Layout::of_blocks([Ok(Block { length: periods + 1, ..regular })])?
        } else {
            Layout::of_blocks(blocks.map(Ok))?
        };
        stride = times(size, stride)?;
    }
    layout.resized(0, stride)
}
