//! Huge pages for large tables. A table is reached at random, so with small pages most lookups
//! would also wait for the page's address, and it soon touches every page, so none is wasted.

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator, Global};

const HUGE_PAGE_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Default)]
pub(super) struct HugePages;

// SAFETY: every block is the global allocator's, and goes back to it with its own layout.
#[allow(unsafe_code)]
unsafe impl Allocator for HugePages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let block = Global.allocate(layout)?;
        let start = block.cast::<u8>().as_ptr();
        let skipped = start.align_offset(HUGE_PAGE_BYTES);
        let whole_pages = layout.size().saturating_sub(skipped) / HUGE_PAGE_BYTES;
        if whole_pages > 0 {
            #[cfg(target_os = "linux")]
            // SAFETY: the range is within the block, and this advice changes no contents.
            unsafe {
                let bytes = whole_pages * HUGE_PAGE_BYTES;
                libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE);
            }
        }
        Ok(block)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller had the block from `allocate`, with this layout.
        unsafe { Global.deallocate(start, layout) }
    }
}
