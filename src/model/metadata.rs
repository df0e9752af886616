//! The values of a model's metadata.

use std::fmt;

/// A value of a model's metadata. Safetensors has only text.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// An integer of any width, signed or not.
    Integer(i128),
    /// A float of single or double precision.
    Float(f64),
    /// True or false.
    Bool(bool),
    /// A string. A vocabulary's tokens need not be UTF-8, and may have NULs.
    Text(&'a [u8]),
    /// Values of one type, which may be arrays again.
    Array(&'a Array),
}

impl<'a> Value<'a> {
    /// The value, if it is an integer that is not negative.
    pub fn as_u64(self) -> Option<u64> {
        if let Self::Integer(number) = self { number.try_into().ok() } else { None }
    }

    /// The value, if it is text in UTF-8.
    pub fn as_str(self) -> Option<&'a str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }
}

/// A list in a model's metadata, such as its tokens.
#[derive(PartialEq)]
pub struct Array(pub(super) Items);

/// They take about as much memory as they do in the file.
#[derive(PartialEq)]
pub(super) enum Items {
    /// Little-endian, one after the other.
    Scalars(Scalar, Vec<u8>),
    Texts(Texts),
    Arrays(Vec<Array>),
}

/// A type of fixed size. An integer's is given in bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scalar {
    Unsigned(u8),
    Signed(u8),
    F32,
    F64,
    Bool,
}

/// Strings in one allocation. A NUL follows each, so that C can use it in place.
#[derive(Default, PartialEq)]
pub(super) struct Texts {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Scalar {
    pub fn size(self) -> usize {
        match self {
            Self::Unsigned(size) | Self::Signed(size) => size.into(),
            Self::F32 => 4,
            Self::F64 => 8,
            Self::Bool => 1,
        }
    }

    fn decode(self, bytes: &[u8]) -> Value<'static> {
        let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match self {
            Self::Unsigned(_) => Value::Integer(bits.into()),
            Self::Signed(size) => {
                let unused = 64 - 8 * size;
                Value::Integer(((bits << unused).cast_signed() >> unused).into())
            }
            Self::F32 => Value::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Value::Float(f64::from_bits(bits)),
            Self::Bool => Value::Bool(bits != 0),
        }
    }
}

impl Texts {
    /// Adds a string of `size` bytes, and gives them to be filled.
    pub fn add(&mut self, size: usize) -> &mut [u8] {
        let start = self.bytes.len();
        self.starts.push(start);
        self.bytes.resize(start + size + 1, 0);
        &mut self.bytes[start..start + size]
    }

    fn get(&self, index: usize) -> &[u8] {
        let next = self.starts.get(index + 1).copied().unwrap_or(self.bytes.len());
        &self.bytes[self.starts[index]..next - 1]
    }
}

impl Array {
    pub(super) fn of_text(text: &str) -> Self {
        let mut texts = Texts::default();
        texts.add(text.len()).copy_from_slice(text.as_bytes());
        Self(Items::Texts(texts))
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        match &self.0 {
            Items::Scalars(scalar, bytes) => bytes.len() / scalar.size(),
            Items::Texts(texts) => texts.starts.len(),
            Items::Arrays(arrays) => arrays.len(),
        }
    }

    /// Whether it has no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The item at `index`, in constant time.
    pub fn get(&self, index: usize) -> Option<Value<'_>> {
        (index < self.len()).then(|| self.item(index))
    }

    /// The items in their order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value<'_>> {
        (0..self.len()).map(|index| self.item(index))
    }

    pub(super) fn item(&self, index: usize) -> Value<'_> {
        match &self.0 {
            Items::Scalars(scalar, bytes) => {
                scalar.decode(&bytes[index * scalar.size()..][..scalar.size()])
            }
            Items::Texts(texts) => Value::Text(texts.get(index)),
            Items::Arrays(arrays) => Value::Array(&arrays[index]),
        }
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
