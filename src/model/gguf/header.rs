//! A GGUF file's header. Every count is checked against the file's size before it is believed.

use std::collections::BTreeMap;
use std::io::Read;

use super::types;
use crate::error::{Result, ensure, error};
use crate::model::header::{Header, TensorEntry, malformed};
use crate::model::metadata::{Array, Items, Scalar, Texts};

pub(in crate::model) const MAGIC: &[u8] = b"GGUF";
const DEFAULT_ALIGNMENT: u64 = 32;

// `docs/models.md` states these limits. They keep a false header in a large file from taking much.
const LARGEST_HEADER: u64 = 256 << 20;
const MOST_TENSORS: u64 = 1 << 17;
const MOST_KEYS: u64 = 1 << 17;
const LONGEST_NAME: u64 = 256;
const LONGEST_KEY: u64 = 65_535;
const MOST_DIMENSIONS: u32 = 4;
const MOST_NESTED: u32 = 8;

/// Parses the start of `source`, which is a file of `size` bytes.
pub(super) fn read(source: impl Read, size: u64) -> Result<Header> {
    let mut reader = Reader { source, position: 0, size };
    ensure!(reader.fixed::<4>()? == MAGIC, Io, "it is not a GGUF file");
    let version = reader.u32()?;
    ensure!(
        !matches!(version.swap_bytes(), 1..=3),
        Unsupported,
        "it is a big-endian GGUF file, which is not read"
    );
    ensure!(
        matches!(version, 2 | 3),
        Unsupported,
        "it is of GGUF version {version}, and only 2 and 3 are read"
    );
    let tensor_count = reader.count("tensors", 24, MOST_TENSORS)?;
    let mut metadata = BTreeMap::new();
    for _ in 0..reader.count("keys", 13, MOST_KEYS)? {
        let (key, kind) = (reader.name(LONGEST_KEY)?, reader.u32()?);
        let value = reader.items(kind, 1, 0).map_err(|cause| cause.within(key.escape_debug()))?;
        if metadata.contains_key(&key) {
            return Err(malformed(format_args!("it has the key {key} twice")));
        }
        metadata.insert(key, value);
    }
    let alignment = match metadata.get("general.alignment").map(|value| value.item(0).as_u64()) {
        None => DEFAULT_ALIGNMENT,
        Some(Some(alignment)) if alignment.is_power_of_two() => alignment,
        Some(_) => return Err(malformed("the alignment is no power of two")),
    };
    let tensors = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<_>>()?;
    let data_start = reader.position.next_multiple_of(alignment);
    Header::checked(place(tensors, data_start, size), metadata, size)
}

/// A tensor as the header lists it.
struct Listed {
    name: String,
    type_name: String,
    shape: Vec<u64>,
    /// From the start of the data.
    offset: u64,
    /// `None` if the type is unknown.
    size: Option<u64>,
}

/// Puts the tensors in the order of their bytes. One of an unknown type reaches up to the next.
fn place(mut tensors: Vec<Listed>, data_start: u64, file_size: u64) -> Vec<TensorEntry> {
    tensors.sort_by_key(|tensor| (tensor.offset, tensor.size.unwrap_or(u64::MAX)));
    let (mut tensors, mut entries) = (tensors.into_iter().peekable(), Vec::new());
    while let Some(Listed { name, type_name, shape, offset, size }) = tensors.next() {
        let offset = offset.saturating_add(data_start);
        let next = tensors.peek().map_or(file_size, |next| next.offset.saturating_add(data_start));
        // It has a byte at least, so no room at all is found to be an overlap or a cut.
        let size = size.unwrap_or(next.min(file_size).saturating_sub(offset).max(1));
        entries.push(TensorEntry { name, type_name, shape, offset, size });
    }
    entries
}

struct Reader<R> {
    source: R,
    position: u64,
    size: u64,
}

impl<R: Read> Reader<R> {
    /// Whether the header can go on for `size` more bytes.
    fn check_room(&self, size: u64) -> Result<()> {
        let left = self.size - self.position;
        ensure!(
            size <= left,
            Io,
            "it is cut off or damaged: its header wants {size} bytes where {left} are left; download it again"
        );
        ensure!(
            size <= LARGEST_HEADER - self.position,
            Unsupported,
            "its header is damaged, or is over the limit of {} MiB",
            LARGEST_HEADER >> 20
        );
        Ok(())
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.check_room(bytes.len() as u64)?;
        self.position += bytes.len() as u64;
        self.source.read_exact(bytes).map_err(|cause| error!(Io, "{cause}"))
    }

    fn fixed<const SIZE: usize>(&mut self) -> Result<[u8; SIZE]> {
        let mut bytes = [0; SIZE];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.fixed().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.fixed().map(u64::from_le_bytes)
    }

    fn bytes(&mut self, size: u64) -> Result<Vec<u8>> {
        self.check_room(size)?;
        let mut bytes = vec![0; size as usize];
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// A count of up to `most` things, which take at least `least_size` bytes each.
    fn count(&mut self, what: &str, least_size: u64, most: u64) -> Result<u64> {
        let count = self.u64()?;
        ensure!(
            count <= (self.size - self.position) / least_size,
            Io,
            "it is cut off or damaged: its header has {count} {what}, more than the file could hold"
        );
        ensure!(
            count <= most,
            Unsupported,
            "its header has {count} {what}, and the most is {most}"
        );
        Ok(count)
    }

    fn name(&mut self, longest: u64) -> Result<String> {
        let size = self.count("bytes in a name", 1, longest)?;
        Ok(String::from_utf8_lossy(&self.bytes(size)?).into_owned())
    }

    /// `count` values of the type numbered `kind`, which lie inside `depth` arrays.
    fn items(&mut self, kind: u32, count: u64, depth: u32) -> Result<Array> {
        let scalar = match kind {
            0 => Scalar::Unsigned(1),
            1 => Scalar::Signed(1),
            2 => Scalar::Unsigned(2),
            3 => Scalar::Signed(2),
            4 => Scalar::Unsigned(4),
            5 => Scalar::Signed(4),
            6 => Scalar::F32,
            7 => Scalar::Bool,
            8 => return self.texts(count),
            9 => return self.arrays(count, depth),
            10 => Scalar::Unsigned(8),
            11 => Scalar::Signed(8),
            12 => Scalar::F64,
            _ => return Err(malformed(format_args!("a value has the unknown type {kind}"))),
        };
        let bytes = self.bytes(count.saturating_mul(scalar.size() as u64))?;
        Ok(Array(Items::Scalars(scalar, bytes)))
    }

    fn texts(&mut self, count: u64) -> Result<Array> {
        self.check_room(count.saturating_mul(8))?;
        let mut texts = Texts::default();
        for _ in 0..count {
            let size = self.u64()?;
            self.check_room(size)?;
            self.fill(texts.add(size as usize))?;
        }
        Ok(Array(Items::Texts(texts)))
    }

    fn arrays(&mut self, count: u64, depth: u32) -> Result<Array> {
        self.check_room(count.saturating_mul(12))?;
        ensure!(depth < MOST_NESTED, Unsupported, "its arrays are nested over {MOST_NESTED} deep");
        let array = |_| {
            let (kind, count) = (self.u32()?, self.u64()?);
            self.items(kind, count, depth + 1)
        };
        Ok(Array(Items::Arrays((0..count).map(array).collect::<Result<_>>()?)))
    }

    fn tensor(&mut self) -> Result<Listed> {
        let (name, dimensions) = (self.name(LONGEST_NAME)?, self.u32()?);
        if dimensions > MOST_DIMENSIONS {
            return Err(malformed(format_args!("{name} has {dimensions} dimensions")));
        }
        let mut shape = (0..dimensions).map(|_| self.u64()).collect::<Result<Vec<_>>>()?;
        // The file lists the columns first.
        shape.reverse();
        let (number, offset) = (self.u32()?, self.u64()?);
        let weights = shape.iter().try_fold(1u64, |product, &length| product.checked_mul(length));
        let overflow = || malformed(format_args!("{name} is {shape:?}, which overflows"));
        let weights = weights.ok_or_else(overflow)?;
        let Some((type_name, block_length, block_size)) = types::describe(number) else {
            let (type_name, size) = (format!("number {number}"), (weights == 0).then_some(0));
            return Ok(Listed { name, type_name, shape, offset, size });
        };
        let columns = shape.last().copied().unwrap_or(1);
        if !columns.is_multiple_of(block_length) {
            let cause = format_args!("{name} has {columns} columns, in blocks of {block_length}");
            return Err(malformed(cause));
        }
        let size = (weights / block_length).checked_mul(block_size).ok_or_else(overflow)?;
        Ok(Listed { name, type_name, shape, offset, size: Some(size) })
    }
}
