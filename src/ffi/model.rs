//! Models: the tensors and the metadata in GGUF and safetensors files.

use std::ffi::{CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use super::pointers::{
    self, Versioned, borrow, bytes_mut, c_string, c_text, destroy, required_text, write_versioned,
};
use super::status::{guard, sluice_status};
use crate::error::{Error, Result, error};
use crate::{Array, Model, Tensor, Value};

/// The tensors and the metadata of a model. Every pointer that it gives lives as long as it does.
/// It belongs to no device, and goes on working in the child of a fork.
pub struct sluice_model {
    pub(super) model: Model,
    /// Each tensor's name, the name of its type, and its path.
    tensor_texts: Vec<[CString; 3]>,
    keys: Vec<CString>,
}

/// The format of ggml and llama.cpp.
pub const SLUICE_FORMAT_GGUF: u32 = 1;
/// The format of Hugging Face's libraries.
pub const SLUICE_FORMAT_SAFETENSORS: u32 = 2;

/// What a model has.
#[repr(C)]
pub struct sluice_model_info {
    pub struct_size: u32,
    /// One of `SLUICE_FORMAT_...`.
    pub format: u32,
    pub tensor_count: usize,
    /// The keys of its metadata.
    pub key_count: usize,
}

// SAFETY: integers, after the size.
unsafe impl Versioned for sluice_model_info {}

/// A tensor of a model.
#[repr(C)]
pub struct sluice_tensor_info {
    pub struct_size: u32,
    /// One of `SLUICE_TYPE_...`, or 0 if the matmul lacks its type.
    pub weight_type: u32,
    /// Tensors are numbered file by file, in the order of their bytes.
    pub index: usize,
    pub name: *const c_char,
    /// The format's name for its type, such as "Q4_K" or "F8_E4M3". A GGUF type that is newer than
    /// this release is "number N", and its size is all up to the next tensor or the file's end.
    pub type_name: *const c_char,
    /// Its lengths, the outermost first in both formats: experts, rows, columns.
    pub shape: *const u64,
    pub dimension_count: usize,
    /// Stands for its bytes in uploads, streams and expert caches: see `sluice_file_create`.
    pub data: *const c_void,
    pub size: u64,
    /// The file that holds it, and where in that it starts.
    pub path: *const c_char,
    pub offset: u64,
}

// SAFETY: integers and pointers, after the size.
unsafe impl Versioned for sluice_tensor_info {}

/// An integer of any width, signed or not, in `integer`.
pub const SLUICE_VALUE_INTEGER: u32 = 1;
/// An integer above `INT64_MAX`. Cast `integer` to `uint64_t`.
pub const SLUICE_VALUE_LARGE_INTEGER: u32 = 2;
/// A float of single or double precision, in `real`.
pub const SLUICE_VALUE_FLOAT: u32 = 3;
/// 0 or 1, in `integer`.
pub const SLUICE_VALUE_BOOL: u32 = 4;
/// `length` bytes at `text`, and then a NUL. A vocabulary's tokens may have NULs inside, and need
/// not be UTF-8. Safetensors has only this kind.
pub const SLUICE_VALUE_TEXT: u32 = 5;
/// `length` items in `array`.
pub const SLUICE_VALUE_ARRAY: u32 = 6;

/// A list in a model's metadata. It is the model's.
pub struct sluice_array {
    _opaque: (),
}

/// A value of a model's metadata. The fields that its kind does not use are zero.
#[repr(C)]
pub struct sluice_value {
    pub struct_size: u32,
    /// One of `SLUICE_VALUE_...`.
    pub kind: u32,
    /// NULL for an item of an array.
    pub key: *const c_char,
    pub integer: i64,
    pub real: f64,
    pub text: *const c_char,
    pub array: *const sluice_array,
    pub length: usize,
}

// SAFETY: numbers and pointers, after the size.
unsafe impl Versioned for sluice_value {}

fn out_of_range(what: &str, index: usize, count: usize) -> Error {
    error!(InvalidArgument, "there is no {what} {index}; there are {count}")
}

impl sluice_model {
    fn new(model: Model) -> Self {
        let texts = |tensor: &Tensor| {
            let path = CString::new(tensor.path().as_os_str().as_bytes()).unwrap_or_default();
            [c_string(tensor.name()), c_string(tensor.type_name()), path]
        };
        let tensor_texts = model.tensors().iter().map(texts).collect();
        let keys = model.metadata().map(|(key, _)| c_string(key)).collect();
        Self { model, tensor_texts, keys }
    }

    fn tensor(&self, index: usize) -> Result<&Tensor> {
        let all = self.model.tensors();
        all.get(index).ok_or_else(|| out_of_range("tensor", index, all.len()))
    }

    fn tensor_info(&self, index: usize) -> Result<sluice_tensor_info> {
        let tensor = self.tensor(index)?;
        let [name, type_name, path] = self.tensor_texts[index].each_ref().map(|it| it.as_ptr());
        Ok(sluice_tensor_info {
            struct_size: 0,
            weight_type: tensor.weight_type().map_or(0, |kind| kind as u32),
            index,
            name,
            type_name,
            shape: tensor.shape().as_ptr(),
            dimension_count: tensor.shape().len(),
            data: tensor.weight().data.cast(),
            size: tensor.size(),
            path,
            offset: tensor.offset(),
        })
    }

    fn value(&self, index: usize) -> Result<sluice_value> {
        let key =
            self.keys.get(index).ok_or_else(|| out_of_range("key", index, self.keys.len()))?;
        Ok(sluice_value { key: key.as_ptr(), ..value_in_c(self.model.value_at(index)) })
    }
}

fn value_in_c(value: Value<'_>) -> sluice_value {
    let blank = |kind| sluice_value {
        struct_size: 0,
        kind,
        key: ptr::null(),
        integer: 0,
        real: 0.0,
        text: ptr::null(),
        array: ptr::null(),
        length: 0,
    };
    match value {
        Value::Integer(number) if number > i64::MAX.into() => {
            sluice_value { integer: number as i64, ..blank(SLUICE_VALUE_LARGE_INTEGER) }
        }
        Value::Integer(number) => {
            sluice_value { integer: number as i64, ..blank(SLUICE_VALUE_INTEGER) }
        }
        Value::Float(real) => sluice_value { real, ..blank(SLUICE_VALUE_FLOAT) },
        Value::Bool(flag) => sluice_value { integer: flag.into(), ..blank(SLUICE_VALUE_BOOL) },
        Value::Text(bytes) => {
            let (text, length) = (bytes.as_ptr().cast(), bytes.len());
            sluice_value { text, length, ..blank(SLUICE_VALUE_TEXT) }
        }
        Value::Array(items) => {
            let (array, length) = (ptr::from_ref(items).cast(), items.len());
            sluice_value { array, length, ..blank(SLUICE_VALUE_ARRAY) }
        }
    }
}

/// Opens a GGUF or safetensors file, any part or the index of a split one, or its folder. Only the
/// headers are read. The files must not be written while they are in use.
///
/// A file that is missing, cut off or damaged gives `SLUICE_ERROR_IO`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_model_open(
    path: *const c_char,
    out: *mut *mut sluice_model,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (path, out) = unsafe { (c_text(path, "path")?, pointers::out(out, "out")?) };
        out.set_handle(sluice_model::new(Model::open(OsStr::from_bytes(path.to_bytes()))?))
    })
}

/// Gives the format, and the numbers of tensors and keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_model_get_info(
    model: *const sluice_model,
    info: *mut sluice_model_info,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let sluice_model { model, keys, .. } = borrow(model, "model")?;
        let found = sluice_model_info {
            struct_size: 0,
            format: model.format() as u32,
            tensor_count: model.tensors().len(),
            key_count: keys.len(),
        };
        write_versioned(info, "info", found)
    })
}

/// Describes the tensor at `index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_model_get_tensor(
    model: *const sluice_model,
    index: usize,
    info: *mut sluice_tensor_info,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { write_versioned(info, "info", borrow(model, "model")?.tensor_info(index)?) })
}

/// Describes the tensor with this name. If there is none, it gives `SLUICE_ERROR_INVALID_ARGUMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_model_find_tensor(
    model: *const sluice_model,
    name: *const c_char,
    info: *mut sluice_tensor_info,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let handle = borrow(model, "model")?;
        let index = handle.model.tensor_index(required_text(name, "name")?)?;
        write_versioned(info, "info", handle.tensor_info(index)?)
    })
}

/// Reads `size` bytes from `offset` into the tensor at `index`. If the file has been cut short, it
/// gives `SLUICE_ERROR_IO`, and may have filled a part of `destination`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_model_read_tensor(
    model: *const sluice_model,
    index: usize,
    offset: u64,
    destination: *mut c_void,
    size: u64,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let tensor = borrow(model, "model")?.tensor(index)?;
        tensor.read(offset, bytes_mut(destination, size, "destination")?)
    })
}

/// Gives the key at `index`, with its value. Keys are sorted. Of several files, the first to have a
/// key gives its value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_model_get_value(
    model: *const sluice_model,
    index: usize,
    value: *mut sluice_value,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { write_versioned(value, "value", borrow(model, "model")?.value(index)?) })
}

/// Gives the value of this key. If there is none, it gives `SLUICE_ERROR_INVALID_ARGUMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_model_find_value(
    model: *const sluice_model,
    key: *const c_char,
    value: *mut sluice_value,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let handle = borrow(model, "model")?;
        let index = handle.model.key_index(required_text(key, "key")?)?;
        write_versioned(value, "value", handle.value(index)?)
    })
}

/// Gives the item at `index`, in constant time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_array_get(
    array: *const sluice_array,
    index: usize,
    item: *mut sluice_value,
) -> sluice_status {
    // SAFETY: the header's contract, and `value_in_c` made the pointer from an `Array`.
    guard(|| unsafe {
        let items = borrow(array.cast::<Array>(), "array")?;
        let found = items.get(index).ok_or_else(|| out_of_range("item", index, items.len()))?;
        write_versioned(item, "item", value_in_c(found))
    })
}

/// Frees the model. Transfers, streams and expert caches that have its tensors keep their files open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_model_destroy(model: *mut sluice_model) {
    // SAFETY: the header's contract.
    unsafe { destroy(model, |_| {}) }
}
