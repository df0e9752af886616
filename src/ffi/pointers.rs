//! Every dereference of a pointer that came from C.
//!
//! Safety, for every function here: the pointer is null, or valid for its type for the whole call.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::error::{Result, ensure, error};
use crate::panics;

/// No struct comes near this, so a larger `struct_size` was never set.
const LARGEST_STRUCT: usize = 4096;

/// A struct that starts with `struct_size`, and may grow in later releases.
///
/// # Safety
/// The type is `repr(C)`, starts with a `u32`, and is valid when all zero.
pub(super) unsafe trait Versioned: Sized {
    /// The least `struct_size` that is of use. The default refuses the size of a pointer, a common slip.
    const LEAST_SIZE: usize = 12;
}

fn non_null<T>(pointer: *const T, name: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| error!(InvalidArgument, "`{name}` is NULL"))
}

pub(super) unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the module's contract.
    Ok(unsafe { non_null(pointer, name)?.as_ref() })
}

/// The value, or its default for null.
pub(super) unsafe fn optional<T: Copy + Default>(pointer: *const T) -> T {
    // SAFETY: the module's contract.
    unsafe { pointer.as_ref() }.copied().unwrap_or_default()
}

pub(super) unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    let first = non_null(pointer, name)?;
    ensure!(count <= u32::MAX as usize, InvalidArgument, "`{name}` cannot have {count} elements");
    // SAFETY: the module's contract, for `count` elements.
    Ok(unsafe { std::slice::from_raw_parts(first.as_ptr(), count) })
}

/// Memory of the host's that a call fills.
pub(super) unsafe fn bytes_mut<'a>(
    pointer: *mut c_void,
    size: u64,
    name: &str,
) -> Result<&'a mut [u8]> {
    if size == 0 {
        return Ok(&mut []);
    }
    let first = non_null(pointer.cast::<u8>(), name)?;
    ensure!(size <= isize::MAX as u64, InvalidArgument, "`{name}` cannot have {size} bytes");
    // SAFETY: the module's contract, for `size` bytes that only this call uses.
    Ok(unsafe { std::slice::from_raw_parts_mut(first.as_ptr(), size as usize) })
}

pub(super) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: the module's contract, for a string.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    let decode = |text: &'a CStr| {
        text.to_str().map_err(|_| error!(InvalidArgument, "`{name}` is not UTF-8: {text:?}"))
    };
    text.map(decode).transpose()
}

pub(super) unsafe fn c_text<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the module's contract, for a string.
    Ok(unsafe { CStr::from_ptr(non_null(pointer, name)?.as_ptr()) })
}

pub(super) unsafe fn required_text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the module's contract.
    Ok(unsafe { text(non_null(pointer, name)?.as_ptr(), name) }?.unwrap_or_default())
}

pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// An output, checked before the work and written only after it has succeeded.
pub(super) struct Out<T>(NonNull<T>);

pub(super) unsafe fn out<T>(pointer: *mut T, name: &str) -> Result<Out<T>> {
    non_null(pointer, name).map(Out)
}

impl<T> Out<T> {
    pub fn set(self, value: T) -> Result<()> {
        // SAFETY: `out` was given a valid pointer.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

impl<T> Out<*mut T> {
    pub fn set_handle(self, handle: T) -> Result<()> {
        self.set(Box::into_raw(Box::new(handle)))
    }
}

/// Frees a handle that `set_handle` made, after `last_words`. Null does nothing.
pub(super) unsafe fn destroy<T>(handle: *mut T, last_words: impl FnOnce(&T)) {
    if !handle.is_null() {
        // SAFETY: the handle came from a box, and the host gives it up.
        _ = panics::catch(|| last_words(&*unsafe { Box::from_raw(handle) }));
    }
}

pub(super) unsafe fn struct_size<T: Versioned>(pointer: *const T, name: &str) -> Result<usize> {
    // SAFETY: the module's contract, and every such struct starts with its size.
    let size = unsafe { non_null(pointer, name)?.cast::<u32>().read() } as usize;
    // Any other size could end in the middle of a pointer.
    let is_whole = size == size_of::<u32>() || size.is_multiple_of(align_of::<T>());
    ensure!(
        (T::LEAST_SIZE..=LARGEST_STRUCT).contains(&size) && is_whole,
        InvalidArgument,
        "`{name}->struct_size` is {size}; set it to the size of the struct"
    );
    Ok(size)
}

/// Reads a struct of any release. Fields that the host does not know are zero.
pub(super) unsafe fn read_versioned<T: Versioned>(pointer: *const T, name: &str) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the host's struct has `size` bytes, ours is valid when zero, and neither is overrun.
    unsafe {
        let size = struct_size(pointer, name)?;
        let known = size.min(size_of::<T>());
        let newer = std::slice::from_raw_parts(pointer.cast::<u8>().add(known), size - known);
        ensure!(
            newer.iter().all(|&byte| byte == 0),
            Unsupported,
            "`{name}` sets a field that this release of Sluice does not have; update the library"
        );
        pointer.cast::<u8>().copy_to_nonoverlapping(value.as_mut_ptr().cast(), known);
        Ok(value.assume_init())
    }
}

/// As `read_versioned`, where null means all defaults.
pub(super) unsafe fn read_optional<T: Versioned>(pointer: *const T, name: &str) -> Result<T> {
    // SAFETY: the module's contract, and the type is valid when zero.
    unsafe {
        if pointer.is_null() { Ok(std::mem::zeroed()) } else { read_versioned(pointer, name) }
    }
}

/// Fills a struct of any release, keeping its `struct_size`. Fields that we do not know become zero.
pub(super) unsafe fn write_versioned<T: Versioned>(
    pointer: *mut T,
    name: &str,
    value: T,
) -> Result<()> {
    // SAFETY: the host's struct has `size` bytes, and neither it nor ours is overrun.
    unsafe {
        let size = struct_size(pointer, name)?;
        let (known, bytes) = (size.min(size_of::<T>()), pointer.cast::<u8>());
        (&raw const value).cast::<u8>().add(4).copy_to_nonoverlapping(bytes.add(4), known - 4);
        bytes.add(known).write_bytes(0, size - known);
    }
    Ok(())
}

/// Refuses flags that this release does not have.
pub(super) fn check_flags(flags: u32, known: u32) -> Result<()> {
    ensure!(
        flags & !known == 0,
        InvalidArgument,
        "the flags {:#x} are unknown to this release",
        flags & !known
    );
    Ok(())
}

/// Zero means the default.
pub(super) fn non_zero<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}
