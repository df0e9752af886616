//! A GGUF file's header. Every count is checked against the file's size before it is believed.

use anyhow::{Context, Result, bail, ensure};
use sluice::WeightType;

const STRING: u64 = 8;
const ARRAY: u64 = 9;
const MOST_NESTED: u32 = 8;
const MOST_DIMENSIONS: u64 = 4;
/// The largest models have some thousands. These keep a false header from taking much memory.
const MOST_TENSORS: u64 = 1 << 17;
const LONGEST_NAME: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Header {
    pub tensors: Vec<Tensor>,
    pub experts_per_token: Option<u64>,
    /// This file's place among the parts from 0, their number, and the tensors in all of them.
    pub part: Option<u64>,
    pub parts: Option<u64>,
    pub tensors_in_all: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Tensor {
    pub name: String,
    /// The columns first.
    pub shape: Vec<u64>,
    /// The type, or its name if Sluice lacks it.
    pub weight_type: Result<WeightType, String>,
    /// From the start of the file.
    pub offset: u64,
    /// Zero if the type is unknown.
    pub size: u64,
}

/// A type by its number in ggml, with the weights and bytes of its block.
fn describe_type(number: u64) -> (Result<WeightType, String>, [u64; 2]) {
    let ours = |kind: WeightType| (Ok(kind), [kind.block_length(), kind.block_size()]);
    let other = |name: &str, length, size| (Err(name.to_owned()), [length, size]);
    match number {
        0 => ours(WeightType::F32),
        1 => ours(WeightType::F16),
        2 => ours(WeightType::Q4_0),
        3 => other("Q4_1", 32, 20),
        6 => other("Q5_0", 32, 22),
        7 => other("Q5_1", 32, 24),
        8 => ours(WeightType::Q8_0),
        9 => other("Q8_1", 32, 36),
        10 => other("Q2_K", 256, 84),
        11 => other("Q3_K", 256, 110),
        12 => ours(WeightType::Q4_K),
        13 => ours(WeightType::Q5_K),
        14 => ours(WeightType::Q6_K),
        15 => other("Q8_K", 256, 292),
        16 => other("IQ2_XXS", 256, 66),
        17 => other("IQ2_XS", 256, 74),
        18 => other("IQ3_XXS", 256, 98),
        19 => other("IQ1_S", 256, 50),
        20 => other("IQ4_NL", 32, 18),
        21 => other("IQ3_S", 256, 110),
        22 => other("IQ2_S", 256, 82),
        23 => other("IQ4_XS", 256, 136),
        24 => other("I8", 1, 1),
        25 => other("I16", 1, 2),
        26 => other("I32", 1, 4),
        27 => other("I64", 1, 8),
        28 => other("F64", 1, 8),
        29 => other("IQ1_M", 256, 56),
        30 => ours(WeightType::Bf16),
        34 => other("TQ1_0", 256, 54),
        35 => other("TQ2_0", 256, 66),
        39 => ours(WeightType::Mxfp4),
        40 => other("NVFP4", 64, 36),
        41 => other("Q1_0", 128, 18),
        42 => other("Q2_0", 64, 18),
        43 => other("F8_E4M3", 1, 1),
        _ => other(&format!("number {number}"), 1, 0),
    }
}

/// The bytes of a metadata value, unless it is a string or an array.
fn fixed_size(kind: u64) -> Option<u64> {
    [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8].get(kind as usize).copied().filter(|&size| size > 0)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, size: u64) -> Result<&'a [u8]> {
        let taken = usize::try_from(size).ok().and_then(|size| self.0.split_off(..size));
        taken.with_context(|| {
            let left = self.0.len();
            format!("it is cut off or damaged: its header wants {size} bytes where {left} are left; download it again")
        })
    }

    fn number(&mut self, size: u64) -> Result<u64> {
        Ok(self.take(size)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// A count of things that take at least `least` bytes each.
    fn count(&mut self, what: &str, least: u64) -> Result<u64> {
        let count = self.number(8)?;
        ensure!(
            count <= self.0.len() as u64 / least,
            "it is cut off or damaged: its header has {count} {what}, more than the file could hold"
        );
        Ok(count)
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let size = self.number(8)?;
        self.take(size)
    }

    /// Gives the value if it is a whole number.
    fn value(&mut self, kind: u64, depth: u32) -> Result<Option<u64>> {
        match (kind, fixed_size(kind)) {
            (0..=5 | 10 | 11, Some(size)) => return self.number(size).map(Some),
            (_, Some(size)) => _ = self.take(size)?,
            (STRING, _) => _ = self.string()?,
            (ARRAY, _) if depth < MOST_NESTED => {
                let kind = self.number(4)?;
                let count = self.count("items in an array", fixed_size(kind).unwrap_or(8))?;
                match fixed_size(kind) {
                    Some(size) => _ = self.take(count * size)?,
                    None => (0..count).try_for_each(|_| self.value(kind, depth + 1).map(drop))?,
                }
            }
            (ARRAY, _) => {
                bail!("its header is malformed: arrays are nested over {MOST_NESTED} deep")
            }
            _ => bail!("its header is malformed: a value has the unknown type {kind}"),
        }
        Ok(None)
    }

    fn tensor(&mut self) -> Result<Tensor> {
        let name = self.string()?;
        ensure!(
            name.len() <= LONGEST_NAME,
            "its header is malformed: a name has {} bytes",
            name.len()
        );
        let (name, dimensions) = (String::from_utf8_lossy(name).into_owned(), self.number(4)?);
        ensure!(
            dimensions <= MOST_DIMENSIONS,
            "its header is malformed: {name} has {dimensions} dimensions"
        );
        let shape = (0..dimensions).map(|_| self.number(8)).collect::<Result<Vec<_>>>()?;
        let ((weight_type, [length, block]), offset) =
            (describe_type(self.number(4)?), self.number(8)?);
        let columns = shape.first().copied().unwrap_or(1);
        ensure!(
            columns.is_multiple_of(length),
            "its header is malformed: {name} has {columns} columns, in blocks of {length}"
        );
        let size = shape
            .iter()
            .skip(1)
            .chain([&block])
            .try_fold(columns / length, |size, &n| size.checked_mul(n));
        let size = size.with_context(|| {
            format!("its header is malformed: {name} is {shape:?}, which overflows")
        })?;
        Ok(Tensor { name, shape, weight_type, offset, size })
    }
}

/// Every tensor that it gives lies inside the file, and overlaps no other.
pub(super) fn read(file: &[u8]) -> Result<Header> {
    let (mut reader, mut header, mut alignment) = (Reader(file), Header::default(), 32);
    ensure!(reader.take(4)? == b"GGUF", "it is not a GGUF file");
    match reader.number(4)? {
        2 | 3 => {}
        0x0200_0000 | 0x0300_0000 => bail!("it is a big-endian GGUF file, which is not read"),
        version => bail!("it is of GGUF version {version}, and only 2 and 3 are read"),
    }
    let tensor_count = reader.count("tensors", 24)?;
    ensure!(
        tensor_count <= MOST_TENSORS,
        "its header has {tensor_count} tensors, and the most is {MOST_TENSORS}"
    );
    for _ in 0..reader.count("settings", 13)? {
        let (key, kind) = (reader.string()?, reader.number(4)?);
        match (key, reader.value(kind, 0)?) {
            (b"general.alignment", value) => alignment = value.unwrap_or(0),
            (b"split.no", value) => header.part = value,
            (b"split.count", value) => header.parts = value,
            (b"split.tensors.count", value) => header.tensors_in_all = value,
            (_, value) if key.ends_with(b".expert_used_count") => header.experts_per_token = value,
            _ => {}
        }
    }
    ensure!(alignment.is_power_of_two(), "its header is malformed: the alignment is {alignment}");
    header.tensors = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<_>>()?;
    header.tensors.sort_by_key(|tensor| (tensor.offset, tensor.size));
    let size = file.len() as u64;
    let data = (size - reader.0.len() as u64).next_multiple_of(alignment);
    let mut end = data;
    for Tensor { name, offset, size: bytes, .. } in &mut header.tensors {
        *offset = offset.saturating_add(data);
        ensure!(*offset >= end, "its header is malformed: {name} overlaps another tensor");
        end = offset.saturating_add(*bytes);
        ensure!(
            end <= size,
            "it is cut off: {name} ends at byte {end} of {size}; download it again"
        );
    }
    Ok(header)
}
