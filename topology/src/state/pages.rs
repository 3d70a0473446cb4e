//! Huge pages for large tables. A table is reached at random, so with small pages most lookups
//! would also wait for the page's address, and it soon touches every page, so none is wasted.

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator, Global};

#[derive(Clone, Copy, Default)]
pub(super) struct HugePages;

// SAFETY: every block is the global allocator's, and goes back to it with its own layout.
#[allow(unsafe_code)]
unsafe impl Allocator for HugePages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        Global.allocate(layout).inspect(|&block| squall_os::prefer_huge_pages(block))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller had the block from `allocate`, with this layout.
        unsafe { Global.deallocate(start, layout) }
    }
}
