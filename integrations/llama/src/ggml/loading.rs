//! llama.cpp's function that loads a model, which the preloaded plug-in defines in its place.
//!
//! It takes a struct by value, whose size and later fields change often. So more bytes are passed on
//! than the struct has, and only its start is declared.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;

use super::functions::BufferType;
use super::libraries::Wrapped;

const LOAD: &str = "llama_model_load_from_file";
const DEFAULTS: &str = "llama_model_default_params";
/// Several times the struct's size.
const SIZE: usize = 512;
const WORD: usize = size_of::<usize>();
/// Marks the bytes that llama.cpp does not write, which are padding or past the struct's end.
const UNWRITTEN: u8 = 0xA5;
/// The default number of layers on the GPU, which leaves the choice to the fitting.
const AUTOMATIC: c_int = -1;

/// A `llama_model_params`, and whatever follows it on the caller's stack.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct RawParameters([MaybeUninit<u8>; SIZE]);

#[repr(C)]
struct Start {
    devices: usize,
    overrides: *const RawOverride,
    gpu_layers: c_int,
}

#[repr(C)]
struct RawOverride {
    pattern: *const c_char,
    buffer_type: Option<BufferType>,
}

/// Puts the tensors whose names match a regular expression in one kind of memory, as `-ot` does.
#[derive(Clone, PartialEq)]
pub struct Override {
    pattern: CString,
    pub buffer_type: Option<BufferType>,
}

/// The parameters of one call, in a layout that has been checked.
pub struct Load<'a> {
    pub path: &'a CStr,
    parameters: &'a mut RawParameters,
    defaults: [u8; SIZE],
}

impl Load<'_> {
    fn start(&self) -> &Start {
        // SAFETY: the struct has this start.
        unsafe { &*ptr::from_ref(self.parameters).cast() }
    }

    /// Whether the user or the fitting has said how many layers go to the GPU.
    pub fn has_layer_count(&self) -> bool {
        self.start().gpu_layers != AUTOMATIC
    }

    pub fn overrides(&self) -> Vec<Override> {
        let (mut next, mut all) = (self.start().overrides, Vec::new());
        // SAFETY: the list is null, or ends with a null pattern.
        unsafe {
            while let Some(entry) = next.as_ref().filter(|entry| !entry.pattern.is_null()) {
                let pattern = CStr::from_ptr(entry.pattern).to_owned();
                all.push(Override { pattern, buffer_type: entry.buffer_type });
                next = next.add(1);
            }
        }
        all
    }

    /// The model keeps a pointer to the list, so that is never freed.
    pub fn set_overrides(&mut self, overrides: &[Override]) {
        let raw = |entry: &Override| RawOverride {
            pattern: entry.pattern.clone().into_raw(),
            buffer_type: entry.buffer_type,
        };
        let end = RawOverride { pattern: ptr::null(), buffer_type: None };
        let list = overrides.iter().map(raw).chain([end]).collect::<Vec<_>>().leak();
        // SAFETY: the struct has this start.
        unsafe { (*ptr::from_mut(self.parameters).cast::<Start>()).overrides = list.as_ptr() };
    }

    /// The byte at `offset`, if its default is zero.
    fn optional_byte(&self, offset: usize) -> Option<u8> {
        // SAFETY: the byte is in the struct, since llama.cpp has written its default.
        (self.defaults[offset] == 0).then(|| unsafe { self.parameters.0[offset].assume_init() })
    }

    /// The offsets of the booleans that are set, but are not by default. A dry run has one of its own.
    pub fn switches(&self) -> Vec<usize> {
        // A pointer may have a byte that is 1, but has larger ones too.
        let holds_booleans = |word: &usize| {
            (word * WORD..(word + 1) * WORD).all(|at| self.optional_byte(at).unwrap_or(0) <= 1)
        };
        let words = (size_of::<Start>() / WORD..SIZE / WORD).filter(holds_booleans);
        let offsets = words.flat_map(|word| word * WORD..(word + 1) * WORD);
        offsets.filter(|&at| self.optional_byte(at) == Some(1)).collect()
    }

    /// The offsets of the bytes that are zero, but are not by default. A dry run has one of its own,
    /// since it does not map the file.
    pub fn cleared(&self) -> Vec<usize> {
        (size_of::<Start>()..SIZE).filter(|&at| self.usual_byte(at) == Some(0)).collect()
    }

    pub fn is_default(&self, offset: usize) -> bool {
        self.usual_byte(offset) == Some(self.defaults[offset])
    }

    /// The byte at `offset`, if its default is true, or part of -1 or 1.
    fn usual_byte(&self, offset: usize) -> Option<u8> {
        // SAFETY: the byte is in the struct, since llama.cpp has written its default.
        matches!(self.defaults[offset], 1 | 0xff)
            .then(|| unsafe { self.parameters.0[offset].assume_init() })
    }

    pub fn is_off(&self, switch: usize) -> bool {
        self.optional_byte(switch) == Some(0)
    }
}

/// The default parameters, if they start as expected.
///
/// # Safety
/// `function` must be the address of `llama_model_default_params`.
unsafe fn familiar_defaults(function: usize) -> Option<[u8; SIZE]> {
    // Only here is the place for a large result an ordinary argument, so that it can be marked first.
    if !cfg!(target_arch = "x86_64") {
        return None;
    }
    let mut defaults = RawParameters([MaybeUninit::new(UNWRITTEN); SIZE]);
    // SAFETY: the caller's contract, and every byte has been written.
    unsafe {
        type Function = unsafe extern "C" fn(*mut RawParameters);
        std::mem::transmute::<usize, Function>(function)(&raw mut defaults);
        let start = &*(&raw const defaults).cast::<Start>();
        (start.devices == 0 && start.overrides.is_null() && start.gpu_layers == AUTOMATIC)
            .then(|| defaults.0.map(|byte| byte.assume_init()))
    }
}

/// Defines the function. `$prepare` gets each [`Load`], and may change it.
macro_rules! export_model_loader {
    ($prepare:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn llama_model_load_from_file(
            path: *const std::ffi::c_char,
            parameters: $crate::ggml::RawParameters,
        ) -> usize {
            let prepare: fn($crate::ggml::Load<'_>) = $prepare;
            // SAFETY: the program has called this in place of llama.cpp's function of that name.
            unsafe { $crate::ggml::load_model(path, &parameters, prepare) }
        }
    };
}
pub(crate) use export_model_loader;

/// # Safety
/// The arguments must be valid for `llama_model_load_from_file`.
pub unsafe fn load_model(
    path: *const c_char,
    parameters: &RawParameters,
    prepare: fn(Load<'_>),
) -> usize {
    let llama = Wrapped::find(LOAD, DEFAULTS).unwrap_or_else(|| {
        panic!("sluice: the program calls {LOAD}, but has no llama.cpp that defines it")
    });
    // SAFETY: the caller's contract. In the C calling conventions, spare bytes do no harm.
    unsafe {
        // A true copy, since the bytes after the struct are the caller's.
        let mut parameters = ptr::read_volatile(parameters);
        if let Some(defaults) = familiar_defaults(llama.landmark).filter(|_| !path.is_null()) {
            prepare(Load { path: CStr::from_ptr(path), parameters: &mut parameters, defaults });
        }
        type Function = unsafe extern "C-unwind" fn(*const c_char, RawParameters) -> usize;
        std::mem::transmute::<usize, Function>(llama.next)(path, parameters)
    }
}
