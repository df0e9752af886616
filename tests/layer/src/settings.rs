//! The `key=value,key=value` text that configures the layer.

use std::time::Duration;

use crate::hardware::{MemoryLayout, QueueLayout, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Import {
    Ok,
    Refuse,
    Absent,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub queues: QueueLayout,
    pub memory: MemoryLayout,
    pub import: Import,
    /// The vendor ID to show in place of the driver's.
    pub vendor: Option<u32>,
    pub starve: Option<Role>,
    /// The index of the only queue in its family that `starve` holds.
    pub starve_queue: Option<u64>,
    pub hold: Option<Role>,
    pub quiet: Duration,
    pub heap_budget: u64,
    pub heap_limit: u64,
    pub host_limit: u64,
    pub max_allocation: u64,
    pub max_storage_range: u64,
    pub max_shared_memory: u64,
    /// Whether waits on a lost device succeed, as Vulkan allows.
    pub silent_loss: bool,
    /// The index, in any family, of the only queues that `fail_submit` counts.
    pub fail_queue: Option<u64>,
    /// The faults hold how many calls are left until they fire.
    pub fail_allocation: Option<u64>,
    pub fail_submit: Option<u64>,
    pub lose_device: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            queues: QueueLayout::Three,
            memory: MemoryLayout::Discrete,
            import: Import::Ok,
            vendor: None,
            starve: None,
            starve_queue: None,
            hold: None,
            quiet: Duration::from_millis(15),
            heap_budget: u64::MAX,
            heap_limit: u64::MAX,
            host_limit: u64::MAX,
            max_allocation: u64::MAX,
            max_storage_range: u64::MAX,
            max_shared_memory: u64::MAX,
            silent_loss: false,
            fail_queue: None,
            fail_allocation: None,
            fail_submit: None,
            lose_device: None,
        }
    }
}

const QUEUES: &[(&str, QueueLayout)] =
    &[("three", QueueLayout::Three), ("two", QueueLayout::Two), ("one", QueueLayout::One)];
const MEMORIES: &[(&str, MemoryLayout)] = &[
    ("discrete", MemoryLayout::Discrete),
    ("uncached", MemoryLayout::Uncached),
    ("no_bar", MemoryLayout::NoBar),
    ("single", MemoryLayout::Single),
    ("native", MemoryLayout::Native),
];
const IMPORTS: &[(&str, Import)] =
    &[("ok", Import::Ok), ("refuse", Import::Refuse), ("absent", Import::Absent)];
pub const NVIDIA: u32 = 0x10de;
const VENDORS: &[(&str, Option<u32>)] =
    &[("native", None), ("nvidia", Some(NVIDIA)), ("intel", Some(0x8086))];
const ROLES: &[(&str, Option<Role>)] = &[
    ("none", None),
    ("transfer", Some(Role::Transfer)),
    ("compute", Some(Role::Compute)),
    ("universal", Some(Role::Universal)),
];

impl Settings {
    pub fn from_environment() -> Result<Self, String> {
        let text = std::env::var_os("SLUICE_TEST_LAYER").unwrap_or_default();
        Self::default().with(&text.to_string_lossy()).map_err(|e| format!("SLUICE_TEST_LAYER: {e}"))
    }

    pub fn with(mut self, text: &str) -> Result<Self, String> {
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (key, value) = item.split_once('=').ok_or(format!("{item:?} is not key=value"))?;
            self.assign(key.trim(), value.trim()).map_err(|cause| format!("{item:?}: {cause}"))?;
        }
        Ok(self)
    }

    pub fn starves(&self, role: Role, index: u32) -> bool {
        self.starve == Some(role) && self.starve_queue.is_none_or(|only| only == index.into())
    }

    fn assign(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "queues" => self.queues = choice(value, QUEUES)?,
            "memory" => self.memory = choice(value, MEMORIES)?,
            "import" => self.import = choice(value, IMPORTS)?,
            "vendor" => self.vendor = choice(value, VENDORS)?,
            "starve" => self.starve = choice(value, ROLES)?,
            "starve_queue" => self.starve_queue = countdown(value)?,
            "hold" => self.hold = choice(value, ROLES)?,
            "quiet_ms" => self.quiet = Duration::from_millis(number(value)?),
            "heap_budget" => self.heap_budget = limit(value)?,
            "heap_limit" => self.heap_limit = limit(value)?,
            "host_limit" => self.host_limit = limit(value)?,
            "max_allocation" => self.max_allocation = limit(value)?,
            "max_storage_range" => self.max_storage_range = limit(value)?,
            "max_shared_memory" => self.max_shared_memory = limit(value)?,
            "fail_allocation" => self.fail_allocation = countdown(value)?.filter(|&n| n > 0),
            "fail_submit" => self.fail_submit = countdown(value)?.filter(|&n| n > 0),
            "fail_queue" => self.fail_queue = countdown(value)?,
            "loss" => self.silent_loss = choice(value, &[("reported", false), ("silent", true)])?,
            "lose_device" => self.lose_device = countdown(value)?,
            _ => return Err("unknown key".into()),
        }
        Ok(())
    }
}

fn choice<T: Copy>(value: &str, options: &[(&str, T)]) -> Result<T, String> {
    options.iter().find(|(name, _)| *name == value).map(|&(_, option)| option).ok_or_else(|| {
        let names: Vec<_> = options.iter().map(|&(name, _)| name).collect();
        format!("expected one of {}", names.join(", "))
    })
}

fn number(value: &str) -> Result<u64, String> {
    value.parse().map_err(|_| "expected a whole number".into())
}

fn countdown(value: &str) -> Result<Option<u64>, String> {
    (value != "none").then(|| number(value)).transpose()
}

fn limit(value: &str) -> Result<u64, String> {
    if value == "none" {
        return Ok(u64::MAX);
    }
    let (digits, unit) = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((value.strip_suffix(suffix)?, unit)))
        .unwrap_or((value, 1));
    Ok(number(digits)?.saturating_mul(unit))
}
