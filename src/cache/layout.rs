//! Shares a budget out among pools of slots: a pure function of the layers' shapes.

use std::collections::BTreeMap;

use crate::error::{Result, ensure};

/// Shaders load this many bytes at a time.
const ALIGNMENT: u64 = 16;

/// Where an expert's tensors of these sizes begin in a slot that holds them all, and then the slot's size.
pub(crate) fn starts_in_slot(sizes: &[u64]) -> Vec<u64> {
    let ends = sizes.iter().scan(0u64, |end, size| {
        *end = end.saturating_add(size.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT));
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

/// One layer's experts.
pub(super) struct Shape {
    pub experts: u32,
    /// One expert's bytes in each of the layer's tensors.
    pub sizes: Vec<u64>,
}

/// Layers that share slots, with a bank for each position among their tensors.
#[derive(Debug, PartialEq)]
pub(super) struct PoolLayout {
    pub layers: Vec<usize>,
    pub slots: u32,
    /// The largest expert in each bank, and the bytes from one slot to the next.
    pub sizes: Vec<u64>,
    pub strides: Vec<u64>,
}

impl PoolLayout {
    pub fn bank_sizes(&self) -> impl Iterator<Item = u64> {
        let last = u64::from(self.slots - 1);
        self.sizes.iter().zip(&self.strides).map(move |(size, stride)| last * stride + size)
    }
}

/// Layers of one shape, before they are split into pools.
struct Class {
    layers: Vec<usize>,
    sizes: Vec<u64>,
    strides: Vec<u64>,
    experts: u64,
    most_in_layer: u64,
}

impl Class {
    fn new(shapes: &[Shape], layers: Vec<usize>, sizes: Vec<u64>) -> Self {
        let counts = || layers.iter().map(|&layer| u64::from(shapes[layer].experts));
        let (experts, most_in_layer) = (counts().sum(), counts().max().unwrap_or(0));
        Self { layers, strides: sizes.clone(), sizes, experts, most_in_layer }
    }

    fn bytes(&self, slots: u64) -> u64 {
        let stride: u64 = self.strides.iter().sum();
        (slots - 1).saturating_mul(stride).saturating_add(self.sizes.iter().sum())
    }

    /// As few pools as keep each bank within the limit, with slots in proportion to their experts.
    fn split(self, shapes: &[Shape], slots: u64, largest_bank: u64) -> Vec<PoolLayout> {
        let widest = self.strides.iter().copied().max().unwrap_or(1);
        let most = (largest_bank / widest).clamp(1, i32::MAX as u64);
        let even_share = slots.div_ceil(self.layers.len() as u64);
        let count = match slots <= most {
            true => 1,
            false => self.layers.len().div_ceil((most / even_share).max(1) as usize),
        };
        let edge = |pool| self.layers.len() * pool / count;
        let (mut slots_left, mut experts_left) = (slots, self.experts);
        let pool = |index| {
            let layers = self.layers[edge(index)..edge(index + 1)].to_vec();
            let experts: u64 = layers.iter().map(|&layer| u64::from(shapes[layer].experts)).sum();
            let share = u128::from(slots_left) * u128::from(experts) / u128::from(experts_left);
            let later_pools = (count - index - 1) as u64;
            let slots = (share as u64).min(slots_left.saturating_sub(later_pools)).clamp(1, most);
            (slots_left, experts_left) = (slots_left.saturating_sub(slots), experts_left - experts);
            let (sizes, strides) = (self.sizes.clone(), self.strides.clone());
            PoolLayout { layers, slots: slots as u32, sizes, strides }
        };
        let pools: Vec<_> = (0..count).map(pool).collect();
        // Banks that hold few experts can make more pools than there are slots.
        if pools.iter().map(|pool| u64::from(pool.slots)).sum::<u64>() > slots {
            return self.split(shapes, most, largest_bank);
        }
        pools
    }
}

/// One class for each shape, or where the budget cannot hold an expert of each, one for all.
fn classes(shapes: &[Shape], budget: u64) -> Vec<Class> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    shapes.iter().zip(0..).for_each(|(shape, at)| alike.entry(&shape.sizes).or_default().push(at));
    if alike.keys().flat_map(|sizes| *sizes).sum::<u64>() <= budget {
        let class = |(sizes, layers): (&Vec<u64>, _)| Class::new(shapes, layers, sizes.clone());
        return alike.into_iter().map(class).collect();
    }
    let largest_at = |at| alike.keys().filter_map(|sizes| sizes.get(at)).max().copied();
    let sizes: Vec<_> = (0..).map_while(largest_at).collect();
    let strides = sizes.iter().map(|size| size.next_multiple_of(ALIGNMENT)).collect();
    vec![Class { strides, ..Class::new(shapes, (0..shapes.len()).collect(), sizes) }]
}

/// Each shape gets the same share of its experts, and room for a whole layer if all can have that.
pub(super) fn lay_out(shapes: &[Shape], budget: u64, largest_bank: u64) -> Result<Vec<PoolLayout>> {
    const WHOLE: u64 = 1 << 40;
    let classes = classes(shapes, budget);
    let slots_of = |class: &Class, share: u64, holds_layer: bool| {
        let slots = u128::from(class.experts) * u128::from(share) / u128::from(WHOLE);
        (slots as u64).max(if holds_layer { class.most_in_layer } else { 1 })
    };
    let bytes = |share, holds_layer| {
        let each = classes.iter().map(|class| class.bytes(slots_of(class, share, holds_layer)));
        each.fold(0, u64::saturating_add)
    };
    let least = bytes(0, false);
    ensure!(
        least <= budget,
        InvalidArgument,
        "an expert with all its tensors takes {least} bytes, more than the budget of {budget}"
    );
    let holds_layer = bytes(0, true) <= budget;
    let add_if_fits = |share: u64, bit: u32| {
        let larger = share | 1 << bit;
        if larger <= WHOLE && bytes(larger, holds_layer) <= budget { larger } else { share }
    };
    let share = (0..=WHOLE.ilog2()).rev().fold(0, add_if_fits);
    let pools = |class: Class| {
        let slots = slots_of(&class, share, holds_layer);
        class.split(shapes, slots, largest_bank)
    };
    Ok(classes.into_iter().flat_map(pools).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shapes(layers: &[(u32, &[u64])]) -> Vec<Shape> {
        layers.iter().map(|&(experts, sizes)| Shape { experts, sizes: sizes.to_vec() }).collect()
    }

    fn slots(shapes: &[Shape], budget: u64, largest_bank: u64) -> Vec<(Vec<usize>, u32)> {
        let pools = lay_out(shapes, budget, largest_bank).unwrap();
        pools.into_iter().map(|pool| (pool.layers, pool.slots)).collect()
    }

    #[test]
    fn shapes_get_like_shares_and_a_whole_layer_where_possible() {
        let (small, large): (&[u64], &[u64]) = (&[10, 10], &[10, 30]);
        let model = shapes(&[(8, small), (8, large), (8, small), (8, small)]);
        assert_eq!(slots(&model, u64::MAX, u64::MAX), [(vec![0, 2, 3], 24), (vec![1], 8)]);
        assert_eq!(slots(&model, 600, u64::MAX), [(vec![0, 2, 3], 14), (vec![1], 8)]);
        assert_eq!(slots(&model, 400, u64::MAX), [(vec![0, 2, 3], 12), (vec![1], 4)]);
        assert_eq!(slots(&model, 59, u64::MAX), [(vec![0, 1, 2, 3], 1)]);
        let message = lay_out(&model, 39, u64::MAX).unwrap_err().to_string();
        assert!(message.contains("takes 40 bytes"), "{message}");
    }

    #[test]
    fn layers_are_split_so_that_no_bank_is_too_large() {
        let model = shapes(&[(8, &[10, 20][..]); 5]);
        assert_eq!(slots(&model, 600, 200), [(vec![0], 4), (vec![1, 2], 8), (vec![3, 4], 8)]);
    }

    #[test]
    fn no_layout_exceeds_its_limits_or_loses_a_layer() {
        let model = shapes(&[(5, &[7, 3]), (1, &[7, 3]), (9, &[7, 3]), (4, &[20]), (3, &[7, 3])]);
        for (budget, largest) in (23..400).flat_map(|budget| [20, 50, 999].map(|n| (budget, n))) {
            let pools = lay_out(&model, budget, largest).unwrap();
            let banks = || pools.iter().flat_map(PoolLayout::bank_sizes);
            assert!(banks().sum::<u64>() <= budget && banks().all(|size| size <= largest));
            assert_eq!(pools.iter().map(|pool| pool.layers.len()).sum::<usize>(), model.len());
        }
    }
}
