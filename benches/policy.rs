//! Replays routing through the expert cache's directory, beside LRU and the optimum (Belady).
//!
//! Each argument is a `.npy` file of expert numbers, by token, layer and choice.

use std::collections::{BTreeSet, HashMap};
use std::error::Error;
use std::ops::Range;
use std::time::Instant;

#[allow(dead_code)]
#[path = "../src/cache/directory.rs"]
mod directory;
use directory::Directory;

const WARM_UP: usize = 150;

struct Routing {
    ids: Vec<u32>,
    tokens: usize,
    layers: usize,
    choices: usize,
    experts: u32,
}

impl Routing {
    fn parse(file: &[u8]) -> Option<Self> {
        let (length, rest) = file.strip_prefix(b"\x93NUMPY\x01\x00")?.split_first_chunk()?;
        let (header, data) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
        let header = str::from_utf8(header).ok()?;
        let types = [("|u1", 1), ("<u2", 2), ("<i2", 2), ("<u4", 4), ("<i4", 4), ("<i8", 8)];
        let (_, width) = types.into_iter().find(|(name, _)| header.contains(name))?;
        let shape = header.split_once("'fortran_order': False, 'shape': (")?.1.split_once(')')?.0;
        let shape: Option<Vec<usize>> = shape.split(',').map(|n| n.trim().parse().ok()).collect();
        let [tokens, layers, choices] = shape?.try_into().ok()?;
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |n, &b| n << 8 | u64::from(b));
        let id = |bytes| u16::try_from(number(bytes)).ok().map(u32::from);
        let ids: Vec<u32> = data.chunks_exact(width).map(id).collect::<Option<_>>()?;
        let experts = ids.iter().max()? + 1;
        let whole = ids.len() == tokens.checked_mul(layers)?.checked_mul(choices)?;
        (whole && tokens > WARM_UP).then_some(Self { ids, tokens, layers, choices, experts })
    }

    /// Each expert that the tokens choose, with how many do.
    fn uses(&self, tokens: Range<usize>, layer: usize) -> Vec<(u32, u32)> {
        let row = |token| &self.ids[(token * self.layers + layer) * self.choices..][..self.choices];
        let mut ids: Vec<u32> = tokens.flat_map(row).copied().collect();
        ids.sort_unstable();
        ids.chunk_by(u32::eq).map(|same| (same[0], same.len() as u32)).collect()
    }

    /// The accesses to one pool's layers, with a batch size for the warm-up and one for the rest.
    fn accesses(&self, layers: Range<usize>, sizes: [usize; 2]) -> Vec<Access> {
        let split = |tokens: Range<usize>, size| {
            tokens.clone().step_by(size).map(move |start| start..tokens.end.min(start + size))
        };
        let batches = split(0..WARM_UP, sizes[0]).chain(split(WARM_UP..self.tokens, sizes[1]));
        let pass = |batch: Range<usize>| {
            layers.clone().map(move |layer| Access {
                layer: layer - layers.start,
                uses: self.uses(batch.clone(), layer),
                tokens: batch.len() as u32,
                counted: batch.start >= WARM_UP,
            })
        };
        batches.flat_map(pass).collect()
    }
}

struct Access {
    layer: usize,
    uses: Vec<(u32, u32)>,
    tokens: u32,
    counted: bool,
}

fn directory_hits(accesses: &[Access], expert_counts: &[u32], slots: usize) -> usize {
    let mut directory = Directory::new(expert_counts, slots as u32);
    let (mut hits, mut held) = (0, Vec::new());
    for &Access { layer, ref uses, tokens, counted } in accesses {
        held.extend(uses.iter().filter_map(|&(expert, _)| directory.slot_of(layer, expert)));
        held.iter().for_each(|&slot| directory.hold(slot));
        hits += if counted { held.len() } else { 0 };
        for &(expert, _) in uses {
            if directory.slot_of(layer, expert).is_none() {
                held.extend(directory.admit(layer, expert));
            }
        }
        directory.record(layer, uses, tokens);
        held.drain(..).for_each(|slot| directory.release(slot));
    }
    hits
}

/// Evicts the expert whose last use has the lowest rank, of those that the access does not need.
fn ranked_hits(accesses: &[Access], slots: usize, rank: impl Fn(usize, u32) -> usize) -> usize {
    let (mut hits, mut ranks, mut cached) = (0, HashMap::new(), BTreeSet::new());
    for (time, access) in accesses.iter().enumerate() {
        for &(expert, _) in &access.uses {
            let old = ranks.insert((access.layer, expert), rank(time, expert));
            let hit = old.is_some_and(|old| cached.remove(&(old, access.layer, expert)));
            hits += usize::from(hit && access.counted);
        }
        while cached.len() + access.uses.len() > slots && cached.pop_first().is_some() {}
        cached.extend(access.uses.iter().map(|&(id, _)| (rank(time, id), access.layer, id)));
    }
    hits
}

fn optimal_hits(accesses: &[Access], slots: usize) -> usize {
    let (mut upcoming, mut next_use) = (HashMap::new(), HashMap::new());
    for (time, access) in accesses.iter().enumerate().rev() {
        for &(expert, _) in &access.uses {
            let next = upcoming.insert((access.layer, expert), time);
            next_use.insert((time, expert), next.unwrap_or(usize::MAX));
        }
    }
    ranked_hits(accesses, slots, |time, expert| usize::MAX - next_use[&(time, expert)])
}

fn hit_rate(hits: usize, accesses: &[Access]) -> f64 {
    let uses: usize = accesses.iter().filter(|v| v.counted).map(|v| v.uses.len()).sum();
    100.0 * hits as f64 / uses as f64
}

fn report(routing: &Routing) {
    let &Routing { tokens, layers, choices, experts, .. } = routing;
    println!("{tokens} tokens, {layers} layers, {choices} of {experts} experts");
    println!("cached    LRU  Sluice  optimum  prompted  prompts  2 pools  3 pools  4 pools  ns");
    let accesses = routing.accesses(0..layers, [1, 1]);
    let prompts = routing.accesses(0..layers, [1, WARM_UP]);
    let rate = |hits| hit_rate(hits, &accesses);
    for percent in [10, 25, 50] {
        let slots = |layers: usize| layers * experts as usize * percent / 100;
        let hits = |accesses: &[Access], n| directory_hits(accesses, &vec![experts; n], slots(n));
        let pooled = |pools: usize| {
            let ranges = (0..pools).map(|pool| layers * pool / pools..layers * (pool + 1) / pools);
            rate(
                ranges
                    .map(|range| hits(&routing.accesses(range.clone(), [1, 1]), range.len()))
                    .sum(),
            )
        };
        let start = Instant::now();
        let ours = rate(hits(&accesses, layers));
        let cost = start.elapsed().as_nanos() / accesses.len() as u128;
        println!(
            "{percent:5}% {:6.1} {ours:7.1} {:8.1} {:9.1} {:8.1} {:8.1} {:8.1} {:8.1}  {cost}",
            rate(ranked_hits(&accesses, slots(layers), |time, _| time)),
            rate(optimal_hits(&accesses, slots(layers))),
            rate(hits(&routing.accesses(0..layers, [WARM_UP, 1]), layers)),
            hit_rate(hits(&prompts, layers), &prompts),
            pooled(2),
            pooled(3),
            pooled(4),
        );
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("Hit rates of generation in %, after {WARM_UP} tokens of warm-up. Also, for Sluice:");
    println!("  prompted  with the warm-up read as one prompt");
    println!("  prompts   of batches of {WARM_UP} tokens instead of generation");
    println!("  N pools   with the layers and slots split evenly among separate pools");
    println!("  ns        the directory's time for an access to a layer");
    for path in std::env::args().skip(1) {
        let file = std::fs::read(&path).map_err(|error| format!("{path}: {error}"))?;
        let routing = Routing::parse(&file).ok_or_else(|| {
            format!("{path} is not an array of experts by token (over {WARM_UP}), layer and choice")
        })?;
        print!("\n{path}: ");
        report(&routing);
    }
    Ok(())
}
