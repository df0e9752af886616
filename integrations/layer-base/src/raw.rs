//! Vulkan's pointer conventions: arrays, structure chains and enumerations.

use ash::vk;

pub type Allocator<'a> = *const vk::AllocationCallbacks<'a>;

/// The array must hold `count` items, unless it is null or `count` is zero.
pub unsafe fn slice<'a, T>(items: *const T, count: u32) -> &'a [T] {
    if items.is_null() || count == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(items, count as usize) }
}

/// The members of a valid structure chain, from `head` on, that have the type `kind`.
pub unsafe fn members<T>(head: *const impl Sized, kind: vk::StructureType) -> Vec<*mut T> {
    let mut found = Vec::new();
    let mut at = head.cast::<vk::BaseInStructure<'_>>();
    // SAFETY: every member of a chain starts with this header.
    while let Some(header) = unsafe { at.as_ref() } {
        if header.s_type == kind {
            found.push(at.cast_mut().cast());
        }
        at = header.p_next;
    }
    found
}

/// The `T` in a valid input chain.
pub unsafe fn find<'a, T: vk::TaggedStructure>(head: *const impl Sized) -> Option<&'a T> {
    // SAFETY: the chain is valid, and the tag gives the member's type.
    unsafe { members::<T>(head, T::STRUCTURE_TYPE).first().map(|&member| &*member) }
}

/// Changes the `T` in a valid output chain, if it has one.
pub unsafe fn edit<T: vk::TaggedStructure>(head: *mut impl Sized, change: impl FnOnce(&mut T)) {
    // SAFETY: the chain is valid and writable, and the tag gives the member's type.
    unsafe { members::<T>(head, T::STRUCTURE_TYPE).first().map(|&member| change(&mut *member)) };
}

/// Answers one half of a two-call enumeration. `count` must be valid, and `out` null or that long.
pub unsafe fn enumerate<T: Copy, Out>(
    items: &[T],
    count: *mut u32,
    out: *mut Out,
    write: impl Fn(*mut Out, T),
) -> vk::Result {
    // SAFETY: the caller's promise.
    unsafe {
        let given = if out.is_null() { items.len() } else { items.len().min(*count as usize) };
        *count = given as u32;
        if !out.is_null() {
            (0..given).for_each(|index| write(out.add(index), items[index]));
        }
        if given < items.len() { vk::Result::INCOMPLETE } else { vk::Result::SUCCESS }
    }
}

/// Lets a hook use `?`.
pub fn status(body: impl FnOnce() -> Result<(), vk::Result>) -> vk::Result {
    body().err().unwrap_or(vk::Result::SUCCESS)
}
