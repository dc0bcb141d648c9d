//! Hints to the processor about lines that two cores pass between them.

/// Starts to fetch a line for reading.
#[inline(always)]
pub fn prefetch<T>(line: *const T) {
    // SAFETY: a prefetch has no effect that a program can see, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to fetch a line for writing.
#[inline(always)]
pub fn claim<T>(line: *const T) {
    // SAFETY: as for `prefetch`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}

/// Waits between two looks at a line that another core is about to write. Looking more often would take
/// the line back between that core's read and its answer. A core that has let several `looks` pass is far
/// away, and gets longer.
#[inline(always)]
pub fn relax(looks: u32) {
    std::hint::spin_loop();
    if looks >= 6 {
        std::hint::spin_loop();
    }
}
