//! Large buffers that are read at random: how they are allocated, and how reads are announced.

use std::io;

use memmap2::MmapMut;

/// Below this many bytes, zeroing a huge page would cost more than it saves.
#[cfg(target_os = "linux")]
const HUGE_FROM: usize = 4 << 20;

/// Zeroed memory that costs nothing until it is touched, and goes back to the system when dropped.
pub(super) fn allocate(len: usize) -> io::Result<MmapMut> {
    let region = MmapMut::map_anon(len)?;
    #[cfg(target_os = "linux")]
    if len >= HUGE_FROM {
        // Only a hint: with small pages, random reads spend their time on address translation.
        let _ = region.advise(memmap2::Advice::HugePage);
    }
    Ok(region)
}

/// Asks the processor to start loading the cache line at `address`.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch is a hint that never faults or writes, whatever the address, and every
    // processor of these architectures has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
