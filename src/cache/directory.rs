//! Which expert is in which slot, and which one leaves when another needs room.
//!
//! An expert's value is the estimated chance that its layer's next token chooses it: a blend of its
//! recent and its usual share of that layer's tokens. Values change only when their layer is
//! recorded, so a layer does not lose its slots merely because others have been accessed since.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The share of each moving average that survives a token.
const RECENT_DECAY: f32 = 0.7;
const USUAL_DECAY: f32 = 0.99;
/// The share of the blend's evidence that survives an access.
const BLEND_DECAY: f32 = 0.999;
/// A batch counts as at most this many tokens, so that a prompt cannot erase what came before.
const BATCH_LIMIT: u32 = 64;
/// How much more an expert is worth just before its layer's access than just after.
const NEARNESS: f32 = 0.5;
/// Keeps values positive, and decaying averages away from slow subnormal numbers.
const FLOOR: f32 = 1e-6;
/// Guesses for smaller batches would be few and mostly wrong.
const SMALLEST_PREDICTED_BATCH: u32 = 8;
/// More than any model has. It bounds an eviction's cost where each of many tensors is a layer.
const MOST_LAYERS_COMPARED: usize = 256;

/// The contents of one pool of equal slots that several layers share.
pub(super) struct Directory {
    layers: Vec<Layer>,
    slots: Vec<Slot>,
    free: BinaryHeap<Reverse<u32>>,
    /// The value of each layer's cheapest evictable expert, side by side for a quick search.
    cheapest: Vec<f32>,
    blend: Blend,
    last_recorded: usize,
    /// How many experts a token chose in the last batch.
    choices: f32,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    owner: Option<(u32, u32)>,
    holds: u32,
}

/// A running least-squares fit of how much of an expert's rise above its usual share lasts into the
/// next access. It differs between models, and is negative if experts take turns, which defeats LRU.
#[derive(Default)]
struct Blend {
    covariance: f32,
    variance: f32,
}

impl Blend {
    fn fit(&mut self, layer: &Layer, uses: &[(u32, u32)], tokens: u32) {
        let (mut covariance, mut variance) = (0.0, FLOOR);
        for (recent, usual) in layer.recent.iter().zip(&layer.usual) {
            covariance -= (recent - usual) * usual;
            variance += (recent - usual) * (recent - usual);
        }
        for &(expert, count) in uses {
            let rise = layer.recent[expert as usize] - layer.usual[expert as usize];
            covariance += rise * count as f32 / tokens as f32;
        }
        self.covariance = self.covariance * BLEND_DECAY + covariance;
        self.variance = self.variance * BLEND_DECAY + variance;
    }

    /// The recent share's part in a value. It starts at a figure typical of real models.
    fn weight(&self) -> f32 {
        ((self.covariance + 0.4) / (self.variance + 1.0)).clamp(-1.0, 0.9)
    }
}

struct Layer {
    slots: Vec<Option<u32>>,
    recent: Vec<f32>,
    usual: Vec<f32>,
    /// How many tokens `usual` is an average of.
    tokens: f32,
    /// The blend's weight at the last access.
    weight: f32,
    /// A tournament of the evictable experts: node `i` is the lesser of `2i` and `2i + 1`, and the
    /// second half has a leaf for each expert.
    tree: Vec<u64>,
}

const UNEVICTABLE: u64 = (f32::INFINITY.to_bits() as u64) << 32;

impl Layer {
    fn new(experts: usize) -> Self {
        Self {
            slots: vec![None; experts],
            recent: vec![FLOOR; experts],
            usual: vec![FLOOR; experts],
            tokens: 0.0,
            weight: 0.0,
            tree: vec![UNEVICTABLE; 2 * experts.max(1)],
        }
    }

    /// The value above the expert's number. Positive floats sort as their bits do.
    fn leaf(&self, expert: usize) -> u64 {
        let (recent, usual) = (self.recent[expert], self.usual[expert]);
        let value = (usual + self.weight * (recent - usual)).max(FLOOR);
        u64::from(value.to_bits()) << 32 | expert as u64
    }

    fn cheapest(&self) -> (f32, usize) {
        (f32::from_bits((self.tree[1] >> 32) as u32), self.tree[1] as u32 as usize)
    }

    fn set_evictable(&mut self, expert: usize, evictable: bool) {
        let mut node = self.slots.len() + expert;
        let mut least = if evictable { self.leaf(expert) } else { UNEVICTABLE };
        while node > 0 {
            self.tree[node] = least;
            least = least.min(self.tree[node ^ 1]);
            node /= 2;
        }
    }

    fn record(&mut self, uses: &[(u32, u32)], tokens: u32, weight: f32) {
        self.weight = weight;
        let counted = tokens.min(BATCH_LIMIT) as i32;
        self.tokens = self.tokens * USUAL_DECAY.powi(counted) + counted as f32;
        let usual_step = counted as f32 / self.tokens;
        let recent_step = usual_step.max(1.0 - RECENT_DECAY.powi(counted));
        for (shares, step) in [(&mut self.recent, recent_step), (&mut self.usual, usual_step)] {
            shares.iter_mut().for_each(|share| *share = (*share * (1.0 - step)).max(FLOOR));
            for &(expert, count) in uses {
                shares[expert as usize] += step * count as f32 / tokens as f32;
            }
        }
        let experts = self.slots.len();
        for expert in 0..experts {
            let (old, new) = (self.tree[experts + expert], self.leaf(expert));
            self.tree[experts + expert] = if old == UNEVICTABLE { old } else { new };
        }
        for node in (1..experts).rev() {
            self.tree[node] = self.tree[2 * node].min(self.tree[2 * node + 1]);
        }
    }
}

impl Directory {
    pub fn new(expert_counts: &[u32], slots: u32) -> Self {
        Self {
            layers: expert_counts.iter().map(|&count| Layer::new(count as usize)).collect(),
            slots: vec![Slot::default(); slots as usize],
            free: (0..slots).map(Reverse).collect(),
            cheapest: vec![f32::INFINITY; expert_counts.len()],
            blend: Blend::default(),
            last_recorded: 0,
            choices: 1.0,
        }
    }

    pub fn slot_of(&self, layer: usize, expert: u32) -> Option<u32> {
        self.layers[layer].slots[expert as usize]
    }

    /// Keeps an occupied slot from eviction until it has been released as often.
    pub fn hold(&mut self, slot: u32) {
        self.slots[slot as usize].holds += 1;
        self.update(slot);
    }

    pub fn release(&mut self, slot: u32) {
        self.slots[slot as usize].holds -= 1;
        if let Slot { owner: None, holds: 0 } = self.slots[slot as usize] {
            self.free.push(Reverse(slot));
        }
        self.update(slot);
    }

    /// Gives an absent expert the lowest free slot, or else that of the least valuable expert, and
    /// holds it once. `None` if every slot is held.
    pub fn admit(&mut self, layer: usize, expert: u32) -> Option<u32> {
        debug_assert_eq!(self.slot_of(layer, expert), None);
        let slot = self.free.pop().map(|Reverse(slot)| slot).or_else(|| self.evict())?;
        self.slots[slot as usize] = Slot { owner: Some((layer as u32, expert)), holds: 1 };
        self.layers[layer].slots[expert as usize] = Some(slot);
        Some(slot)
    }

    /// Takes a slot from its expert. It is free once it is not held.
    pub fn forget(&mut self, slot: u32) {
        if self.vacate(slot) && self.slots[slot as usize].holds == 0 {
            self.free.push(Reverse(slot));
        }
    }

    pub fn forget_all(&mut self) {
        (0..self.slots.len() as u32).for_each(|slot| self.forget(slot));
    }

    /// Notes an access: each distinct expert, with how many of the batch's tokens chose it.
    pub fn record(&mut self, layer: usize, uses: &[(u32, u32)], tokens: u32) {
        if tokens == 0 {
            return;
        }
        self.blend.fit(&self.layers[layer], uses, tokens);
        self.layers[layer].record(uses, tokens, self.blend.weight());
        self.cheapest[layer] = self.layers[layer].cheapest().0;
        self.last_recorded = layer;
        self.choices = uses.iter().map(|&(_, count)| count as f32).sum::<f32>() / tokens as f32;
    }

    /// The absent experts that a batch is more likely to use than not, likeliest first.
    pub fn likely(&self, layer: usize, tokens: u32) -> Vec<u32> {
        if tokens < SMALLEST_PREDICTED_BATCH {
            return Vec::new();
        }
        let Layer { slots, usual, tokens: seen, .. } = &self.layers[layer];
        // One imagined token, spread over all experts, stands in for a missing history.
        let prior = self.choices / slots.len() as f32;
        let share = |expert: u32| (usual[expert as usize] * seen + prior) / (seen + 1.0);
        // Neighbouring tokens choose alike, so two count as one independent draw.
        let even_odds = 1.0 - 0.5f32.powf(2.0 / tokens as f32);
        let mut likely: Vec<u32> = (0..slots.len() as u32)
            .filter(|&expert| slots[expert as usize].is_none() && share(expert) > even_odds)
            .collect();
        likely.sort_by_key(|&expert| Reverse(usual[expert as usize].to_bits()));
        likely
    }

    fn update(&mut self, slot: u32) {
        if let Slot { owner: Some((layer, expert)), holds } = self.slots[slot as usize] {
            self.set_evictable(layer as usize, expert as usize, holds == 0);
        }
    }

    fn set_evictable(&mut self, layer: usize, expert: usize, evictable: bool) {
        self.layers[layer].set_evictable(expert, evictable);
        self.cheapest[layer] = self.layers[layer].cheapest().0;
    }

    fn vacate(&mut self, slot: u32) -> bool {
        let Some((layer, expert)) = self.slots[slot as usize].owner.take() else { return false };
        self.layers[layer as usize].slots[expert as usize] = None;
        self.set_evictable(layer as usize, expert as usize, false);
        true
    }

    fn evict(&mut self) -> Option<u32> {
        let step = NEARNESS / self.layers.len() as f32;
        let furthest_first =
            (0..=self.last_recorded).rev().chain((self.last_recorded + 1..self.layers.len()).rev());
        let (mut victim, mut least) = (None, f32::INFINITY);
        for (nearness, layer) in furthest_first.enumerate() {
            if nearness >= MOST_LAYERS_COMPARED && victim.is_some() {
                break;
            }
            let value = self.cheapest.get(layer)? * (1.0 + step * nearness as f32);
            if value < least {
                (victim, least) = (Some(layer), value);
            }
        }
        let layer = &self.layers[victim?];
        let slot = layer.slots[layer.cheapest().1]?;
        self.vacate(slot);
        Some(slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYERS: usize = 24;
    const EXPERTS: u32 = 64;
    const QUARTER: u32 = LAYERS as u32 * EXPERTS / 4;

    struct Replay {
        directory: Directory,
        seed: u64,
    }

    impl Replay {
        fn new(slots: u32) -> Self {
            Self { directory: Directory::new(&[EXPERTS; LAYERS], slots), seed: 1 }
        }

        fn random(&mut self, limit: u32) -> u32 {
            self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (self.seed >> 33) as u32 % limit
        }

        /// Returns the number of hits.
        fn access(&mut self, layer: usize, uses: &[(u32, u32)], tokens: u32) -> usize {
            let directory = &mut self.directory;
            let mut held: Vec<_> =
                uses.iter().flat_map(|u| directory.slot_of(layer, u.0)).collect();
            held.iter().for_each(|&slot| directory.hold(slot));
            let hits = held.len();
            for &(expert, _) in uses {
                if directory.slot_of(layer, expert).is_none() {
                    held.push(directory.admit(layer, expert).unwrap());
                }
            }
            directory.record(layer, uses, tokens);
            held.iter().for_each(|&slot| directory.release(slot));
            hits
        }

        /// Returns the hit rate. A token chooses 4 experts, mostly of the 12 from `topic` on.
        fn run(&mut self, topic: u32, passes: usize, tokens: u32) -> f32 {
            let (mut hits, mut total) = (0, 0);
            for layer in (0..LAYERS).cycle().take(passes * LAYERS) {
                let mut counts = [0; EXPERTS as usize];
                for choice in (0..4).cycle().take(4 * tokens as usize) {
                    let range = if self.random(5) == 0 { EXPERTS / 4 } else { 3 };
                    counts[((topic + 4 * self.random(range) + choice) % EXPERTS) as usize] += 1;
                }
                let uses: Vec<_> = (0..).zip(counts).filter(|&(_, count)| count > 0).collect();
                hits += self.access(layer, &uses, tokens);
                total += uses.len();
            }
            hits as f32 / total as f32
        }
    }

    #[track_caller]
    fn assert_above(rate: f32, least: f32) {
        assert!(rate > least, "{rate} is not above {least}");
    }

    #[test]
    fn free_slots_go_lowest_first_and_held_ones_stay() {
        let mut directory = Directory::new(&[3, 0, 1], 2);
        assert_eq!([0, 1, 2].map(|expert| directory.admit(0, expert)), [Some(0), Some(1), None]);
        directory.hold(1);
        directory.release(1);
        directory.record(0, &[(0, 1)], 1);
        assert_eq!(directory.admit(2, 0), None);
        directory.release(1);
        assert_eq!(directory.admit(2, 0), Some(1));
        assert_eq!(directory.slot_of(0, 1), None);
        for slot in [1, 0] {
            directory.release(slot);
            directory.forget(slot);
        }
        assert_eq!(directory.slot_of(2, 0), None);
        assert_eq!([2, 1, 0].map(|expert| directory.admit(0, expert)), [Some(0), Some(1), None]);
    }

    #[test]
    fn random_calls_never_share_a_slot_or_take_a_held_one() {
        let (counts, mut dice) = ([5, 1, 7], Replay::new(0));
        let mut directory = Directory::new(&counts, 4);
        let (mut owners, mut held) = ([None; 4], Vec::new());
        for _ in 0..20_000 {
            let layer = dice.random(3) as usize;
            let expert = dice.random(counts[layer]);
            let slot = directory.slot_of(layer, expert);
            assert_eq!(slot, (0..4).find(|&slot| owners[slot as usize] == Some((layer, expert))));
            match (dice.random(5), slot) {
                (0, _) => directory.record(layer, &[(expert, 1)], 1 + dice.random(3)),
                (1, Some(slot)) if !held.contains(&slot) => {
                    directory.forget(slot);
                    owners[slot as usize] = None;
                }
                (2, Some(slot)) => {
                    directory.hold(slot);
                    held.push(slot);
                }
                (1 | 2, None) => match directory.admit(layer, expert) {
                    Some(slot) => {
                        assert!(!held.contains(&slot));
                        owners[slot as usize] = Some((layer, expert));
                        held.push(slot);
                    }
                    None => assert!((0..4).all(|slot| held.contains(&slot))),
                },
                _ => held.pop().into_iter().for_each(|slot| directory.release(slot)),
            }
        }
    }

    // Keeping a topic's 12 experts and any 4 others hits 85% of the time.
    #[test]
    fn generation_follows_a_change_of_topic() {
        let mut replay = Replay::new(QUARTER);
        replay.run(0, 600, 1);
        assert_above(replay.run(0, 50, 1), 0.83);
        replay.run(32, 50, 1);
        assert_above(replay.run(32, 20, 1), 0.75);
    }

    #[test]
    fn a_prompt_does_not_wipe_what_generation_needs() {
        let mut replay = Replay::new(2 * QUARTER);
        replay.run(0, 200, 1);
        replay.run(32, 1, 512);
        assert_above(replay.run(0, 2, 1), 0.83);
    }

    #[test]
    fn a_prompt_fills_the_cache_for_the_generation_after_it() {
        let mut replay = Replay::new(QUARTER);
        replay.run(0, 1, 512);
        assert!(replay.directory.free.is_empty());
        assert_above(replay.run(0, 2, 1), 0.8);
        replay.run(0, 200, 1);
        replay.run(32, 1, 512);
        assert_above(replay.run(32, 2, 1), 0.5);
    }

    #[test]
    fn prompts_hit_about_the_cached_share() {
        let mut replay = Replay::new(QUARTER);
        replay.run(0, 100, 1);
        for topic in [0, 0, 32, 32, 16] {
            assert_above(replay.run(topic, 1, 512), 0.19);
        }
    }

    #[test]
    fn cycles_over_equally_used_experts_hit_about_the_cached_share() {
        for width in [4, 16, EXPERTS] {
            let (mut replay, mut hits) = (Replay::new(QUARTER), 0);
            for pass in 0..320 {
                let uses: Vec<_> = (0..width).map(|i| ((pass * width + i) % EXPERTS, 1)).collect();
                hits += (0..LAYERS).map(|layer| replay.access(layer, &uses, 1)).sum::<usize>();
            }
            assert_above(hits as f32 / (320 * width * LAYERS as u32) as f32, 0.2);
        }
    }

    #[test]
    fn wrong_guesses_displace_each_other() {
        let mut replay = Replay::new(QUARTER);
        replay.run(0, 200, 1);
        for (layer, expert) in (0..LAYERS).flat_map(|l| (12..EXPERTS).map(move |e| (l, e))) {
            if replay.directory.slot_of(layer, expert).is_none() {
                let slot = replay.directory.admit(layer, expert).unwrap();
                replay.directory.release(slot);
            }
        }
        assert_above(replay.run(0, 2, 1), 0.8);
    }

    #[test]
    fn likely_experts_are_absent_and_sorted() {
        let mut directory = Directory::new(&[8], 1);
        assert_eq!(directory.likely(0, 512).len(), 8);
        directory.admit(0, 0);
        directory.record(0, &[(0, 300), (1, 4), (2, 60), (3, 150)], 512);
        assert_eq!(directory.likely(0, 1), [0; 0]);
        assert_eq!(directory.likely(0, 16), [3, 2]);
        assert_eq!(directory.likely(0, 256), [3, 2, 1]);
    }

    #[test]
    fn billions_of_tokens_do_not_freeze_the_values() {
        let mut replay = Replay::new(QUARTER);
        for layer in (0..LAYERS).cycle().take(100 * LAYERS) {
            replay.access(layer, &[40, 41, 42, 43].map(|expert| (expert, u32::MAX)), u32::MAX);
        }
        replay.run(0, 300, 1);
        assert_above(replay.run(0, 20, 1), 0.8);
    }
}
