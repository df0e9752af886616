//! The CPU's bulk copy into memory that only the GPU will read.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error};

/// A way to fill staging memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CopyKernel {
    /// Streaming stores, 64 bytes wide.
    Avx512,
    /// Streaming stores, 32 bytes wide.
    Avx2,
    /// Streaming stores, 16 bytes wide.
    Sse2,
    /// The C library's `memcpy`.
    Memcpy,
}

impl CopyKernel {
    /// The kernels that this CPU can run, the fastest first.
    pub(crate) fn available() -> Vec<Self> {
        let mut kernels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            kernels.extend(is_x86_feature_detected!("avx512f").then_some(Self::Avx512));
            kernels.extend(is_x86_feature_detected!("avx2").then_some(Self::Avx2));
            kernels.push(Self::Sse2);
        }
        kernels.push(Self::Memcpy);
        kernels
    }

    /// # Safety
    /// As for `copy_nonoverlapping`, and the kernel must be one of [`CopyKernel::available`].
    pub(crate) unsafe fn copy(self, from: *const u8, to: *mut u8, size: usize) {
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => x86::avx512(from, to, size),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => x86::avx2(from, to, size),
                #[cfg(target_arch = "x86_64")]
                Self::Sse2 => x86::sse2(from, to, size),
                _ => from.copy_to_nonoverlapping(to, size),
            }
        }
    }
}

impl fmt::Display for CopyKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for CopyKernel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let available = Self::available();
        let names: Vec<_> = available.iter().map(Self::to_string).collect();
        let found = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
        found.map(|at| available[at]).ok_or_else(|| {
            error!(
                InvalidArgument,
                "{text:?} is not a copy kernel of this CPU; use {}",
                names.join(", ")
            )
        })
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    const LINE: usize = 64;
    const PAGE: usize = 4096;
    /// The CPU's prefetcher stops at the end of a page, so several pages are read in turn.
    const GROUP: usize = 8 * PAGE;

    macro_rules! streaming_copy {
        ($name:ident, $feature:literal, $vector:ty, $load:ident, $store:ident) => {
            /// # Safety
            /// As for `copy_nonoverlapping`, and the CPU must have the feature.
            #[target_feature(enable = $feature)]
            pub unsafe fn $name(from: *const u8, to: *mut u8, size: usize) {
                let head = to.align_offset(LINE).min(size);
                let tail = head + (size - head) / GROUP * GROUP;
                // SAFETY: every access is below `size`, and each line of `to` is aligned.
                // A prefetch never faults.
                unsafe {
                    from.copy_to_nonoverlapping(to, head);
                    for group in (head..tail).step_by(GROUP) {
                        for column in (0..PAGE).step_by(LINE) {
                            for page in (0..GROUP).step_by(PAGE) {
                                let line = group + page + column;
                                _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(line + GROUP).cast());
                                for at in (0..LINE).step_by(size_of::<$vector>()) {
                                    let vector = $load(from.add(line + at).cast());
                                    $store(to.add(line + at).cast(), vector);
                                }
                            }
                        }
                    }
                    from.add(tail).copy_to_nonoverlapping(to.add(tail), size - tail);
                }
                // Streaming stores are not ordered by the lock that hands the bytes on.
                _mm_sfence();
            }
        };
    }

    streaming_copy!(avx512, "avx512f", __m512i, _mm512_loadu_si512, _mm512_stream_si512);
    streaming_copy!(avx2, "avx2", __m256i, _mm256_loadu_si256, _mm256_stream_si256);
    streaming_copy!(sse2, "sse2", __m128i, _mm_loadu_si128, _mm_stream_si128);
}

#[cfg(test)]
mod tests {
    use super::CopyKernel;

    #[test]
    fn every_kernel_copies_exactly_its_range_at_any_alignment() {
        let source: Vec<u8> =
            (0..200_000u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        for kernel in CopyKernel::available() {
            for (from, to) in [(0, 0), (1, 0), (0, 63), (17, 5)] {
                for size in [0, 1, 63, 4096, 32_767, 32_768, 32_832, 150_001] {
                    let mut actual = vec![0xee; size + 128];
                    let mut expected = actual.clone();
                    expected[to..to + size].copy_from_slice(&source[from..from + size]);
                    // SAFETY: both ranges were just sliced, and the kernel is available.
                    unsafe {
                        kernel.copy(source[from..].as_ptr(), actual[to..].as_mut_ptr(), size)
                    };
                    assert!(actual == expected, "{kernel}: {size} bytes from {from} to {to}");
                }
            }
        }
    }

    #[test]
    fn names_as_typed() {
        assert_eq!(" MemCpy".parse(), Ok(CopyKernel::Memcpy));
        assert!("neon9".parse::<CopyKernel>().unwrap_err().to_string().contains("neon9"));
    }
}
