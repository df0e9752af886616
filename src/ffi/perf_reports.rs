//! Reports, saved reports and comparisons.

use std::cell::RefCell;
use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::perf::{reading, sluice_perf};
use super::pointers::{self, Versioned, array, c_string, non_zero, required_text, write_versioned};
use super::status::{guard, sluice_status};
use crate::error::{Result, error};
use crate::{Comparison, Perf, ReportFormat, Verdict};

/// Aligned columns, for people.
pub const SLUICE_REPORT_TABLE: u32 = 0;
/// A header, and a row for each counter of each region.
pub const SLUICE_REPORT_CSV: u32 = 1;
/// One object, which has every run's value too.
pub const SLUICE_REPORT_JSON: u32 = 2;

/// The runs show no difference beyond the tolerance.
pub const SLUICE_VERDICT_NO_DIFFERENCE: u32 = 0;
/// The candidate's values are lower. For the timer, it is faster.
pub const SLUICE_VERDICT_LOWER: u32 = 1;
/// The candidate's values are higher. For the timer, it is slower.
pub const SLUICE_VERDICT_HIGHER: u32 = 2;

/// How one counter differs between two handles.
#[repr(C)]
pub struct sluice_perf_comparison {
    pub struct_size: u32,
    /// One of `SLUICE_VERDICT_...`.
    pub verdict: u32,
    /// The two medians. Where the ratio is of summed rounds, so are these.
    pub baseline: f64,
    pub candidate: f64,
    /// The median ratio of a candidate's run to a baseline's. Infinite where only the baseline is 0.
    pub ratio: f64,
    /// The ratio's 99% confidence interval.
    pub low: f64,
    pub high: f64,
    /// The tolerance behind the verdict.
    pub tolerance: f64,
}

// SAFETY: numbers, after the size.
unsafe impl Versioned for sluice_perf_comparison {}

/// Gives the host the text that `write` makes of the handles.
///
/// # Safety
/// The header's contract.
unsafe fn lend_report(
    perfs: *const *mut sluice_perf,
    count: usize,
    format: u32,
    text: *mut *const c_char,
    write: impl FnOnce(&[&Perf], ReportFormat) -> Result<String>,
) -> Result<()> {
    thread_local! {
        static LAST_REPORT: RefCell<CString> = RefCell::default();
    }
    // SAFETY: the caller's contract.
    let (text, perfs) = unsafe { (pointers::out(text, "text")?, array(perfs, count, "perfs")?) };
    let format = match format {
        SLUICE_REPORT_TABLE => ReportFormat::Table,
        SLUICE_REPORT_CSV => ReportFormat::Csv,
        SLUICE_REPORT_JSON => ReportFormat::Json,
        _ => return Err(error!(InvalidArgument, "{format} is none of SLUICE_REPORT_...")),
    };
    // SAFETY: the caller's contract.
    let regions = perfs.iter().map(|&perf| unsafe { reading(perf, "perfs[i]") });
    let regions = regions.collect::<Result<Vec<_>>>()?;
    let regions: Vec<_> = regions.iter().map(|perf| &**perf).collect();
    let mut report = Some(c_string(&write(&regions, format)?));
    let kept = LAST_REPORT.try_with(|last| {
        last.replace(report.take().unwrap_or_default());
        last.borrow().as_ptr()
    });
    // An exit handler finds the variable gone, and is where many hosts report.
    text.set(kept.unwrap_or_else(|_| report.unwrap_or_default().into_raw()))
}

/// Reports every counter of `count` handles, in one of `SLUICE_REPORT_...`. A counter without a
/// value has the reason instead. The text is Sluice's, and is valid until this thread's next report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_report(
    perfs: *const *mut sluice_perf,
    count: usize,
    format: u32,
    text: *mut *const c_char,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { lend_report(perfs, count, format, text, crate::report) })
}

/// Makes a handle from one region of a JSON report, which any release may have written. It can only
/// be read. `region` may be NULL if the report has only one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_load(
    path: *const c_char,
    region: *const c_char,
    out: *mut *mut sluice_perf,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (path, out) = (pointers::c_text(path, "path")?, pointers::out(out, "out")?);
        let path = Path::new(OsStr::from_bytes(path.to_bytes()));
        out.set_handle(Perf::load(path, pointers::text(region, "region")?)?.into())
    })
}

/// Says how a counter differs between two handles. Variants of one `sluice_bench` are compared round
/// by round, or by summed rounds where those show a cost that most runs lack. Other handles need five
/// runs each, and only their first 65,536 are compared.
///
/// `tolerance` is the relative difference that does not count, such as 0.02. Default: 0.01 for
/// variants of one `sluice_bench`, and else 0.05, since a machine's speed drifts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_compare(
    baseline: *const sluice_perf,
    candidate: *const sluice_perf,
    name: *const c_char,
    tolerance: f64,
    comparison: *mut sluice_perf_comparison,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        pointers::struct_size(comparison, "comparison")?;
        let Comparison { baseline, candidate, ratio, low, high, tolerance, verdict, .. } =
            crate::compare(
                &*reading(baseline, "baseline")?,
                &*reading(candidate, "candidate")?,
                required_text(name, "name")?,
                non_zero(tolerance),
            )?;
        let verdict = match verdict {
            Verdict::NoDifference => SLUICE_VERDICT_NO_DIFFERENCE,
            Verdict::Lower => SLUICE_VERDICT_LOWER,
            Verdict::Higher => SLUICE_VERDICT_HIGHER,
        };
        let found = sluice_perf_comparison {
            struct_size: 0,
            verdict,
            baseline,
            candidate,
            ratio,
            low,
            high,
            tolerance,
        };
        write_versioned(comparison, "comparison", found)
    })
}

/// As `sluice_perf_report`, with `sluice_perf_compare` of the first handle and each later one, for
/// every counter. One that cannot be compared has the reason instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_report_comparison(
    perfs: *const *mut sluice_perf,
    count: usize,
    tolerance: f64,
    format: u32,
    text: *mut *const c_char,
) -> sluice_status {
    let write =
        |regions: &[&Perf], format| crate::report_comparison(regions, non_zero(tolerance), format);
    // SAFETY: the header's contract.
    guard(|| unsafe { lend_report(perfs, count, format, text, write) })
}
