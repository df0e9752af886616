//! Tells a RAM cache that is short of memory which experts the GPU holds on to.
//!
//! Most experts leave their slots soon, and are then wanted from RAM again. So only those count that
//! have stayed while all slots could have been refilled several times.

use std::collections::HashMap;
use std::sync::Arc;

use super::directory::Directory;
use super::pools::Pools;
use crate::ram::RamCache;

/// An expert counts once it has been in its slot at this many looks in a row.
const LOOKS: u8 = 3;

pub(super) struct Residents {
    ram: RamCache,
    pools: Arc<Pools>,
    /// By layer and expert, for how many looks each has stayed.
    looks: HashMap<(usize, u32), u8>,
    /// The number of experts sent at which the next look is due.
    next_look: u64,
}

impl Residents {
    pub fn new(ram: &RamCache, pools: &Arc<Pools>) -> Self {
        Self { ram: ram.clone(), pools: pools.clone(), looks: HashMap::new(), next_look: 0 }
    }

    /// `sent` is the number of experts that have been given a slot so far.
    pub fn update(&mut self, directories: &[Directory], sent: u64) {
        if sent < self.next_look {
            return;
        }
        let (ram, pools) = (&self.ram, &self.pools);
        self.next_look = sent + pools.banks.iter().map(|it| u64::from(it[0].slots)).sum::<u64>();
        let mut looks = HashMap::new();
        for (index, layer) in pools.layers.iter().enumerate().filter(|_| ram.is_short()) {
            let is_there = |&it: &u32| directories[layer.pool].slot_of(layer.in_pool, it).is_some();
            for expert in (0..layer.experts).filter(is_there) {
                let earlier = self.looks.remove(&(index, expert)).unwrap_or(0);
                looks.insert((index, expert), LOOKS.min(earlier + 1));
                if earlier + 1 == LOOKS {
                    pools.addresses_of(layer, expert).for_each(|it| ram.note_on_gpu(it, true));
                }
            }
        }
        self.clear();
        self.looks = looks;
    }

    fn clear(&mut self) {
        let (ram, pools) = (&self.ram, &self.pools);
        for ((layer, expert), _) in self.looks.drain().filter(|&(_, looks)| looks == LOOKS) {
            pools
                .addresses_of(&pools.layers[layer], expert)
                .for_each(|it| ram.note_on_gpu(it, false));
        }
    }
}

impl Drop for Residents {
    fn drop(&mut self) {
        self.clear();
    }
}
