//! Bugs that synchronization validation must report above the layer, which proves that it is on.

mod rig;

use std::ffi::c_void;

use ash::vk::{self, PipelineStageFlags as Stage};
use parking_lot::Mutex;
use rig::{COMPUTE, Rig, Step::Copy, TRANSFER};

const LAYERS_ABOVE: &[&str] = &["VK_LAYER_KHRONOS_validation"];

type Reports = Mutex<Vec<String>>;

unsafe extern "system" fn keep(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    message: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    reports: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the messenger was given the reports, which outlive it.
    let (reports, name) =
        unsafe { (&*reports.cast::<Reports>(), (*message).message_id_name_as_c_str()) };
    reports.lock().push(name.unwrap_or_default().to_string_lossy().into_owned());
    vk::FALSE
}

/// What validation says about reading an upload that signals 2, after a wait for a value at a stage.
fn reports(wait: Option<(u64, Stage)>) -> Vec<String> {
    let rig = Rig::new("starve=transfer");
    let reports = Reports::default();
    let debug = ash::ext::debug_utils::Instance::new(rig::entry(), &rig.instance);
    let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
        .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
        .pfn_user_callback(Some(keep))
        .user_data((&raw const reports).cast_mut().cast());
    // SAFETY: the info is valid.
    let messenger = unsafe { debug.create_debug_utils_messenger(&info, None) }.unwrap();

    let [staging, slot, result] = [1, 0, 0].map(|byte| rig.buffer_of(byte));
    let uploaded = rig.timeline();
    rig.signal(uploaded, 1);
    rig.record(TRANSFER, &[Copy(staging, slot)]).signalling(uploaded, 2).submit();
    let read = rig.record(COMPUTE, &[Copy(slot, result)]);
    // Validation may refuse a submit that it reports.
    _ = wait
        .map_or(read, |(value, stage)| read.after(uploaded, value).waiting_at(stage))
        .try_submit();
    rig.finish();
    rig.expect_errors(&[]);

    // SAFETY: the messenger is this instance's.
    unsafe { debug.destroy_debug_utils_messenger(messenger, None) };
    reports.into_inner()
}

#[track_caller]
fn expect_hazard(wait: Option<(u64, Stage)>) {
    let reports = reports(wait);
    assert!(
        reports.iter().any(|name| name.starts_with("SYNC-HAZARD-READ")),
        "synchronization validation is off, too old, or below the test layer: {reports:?}"
    );
}

#[test]
fn a_correct_wait_is_not_reported() {
    assert_eq!(reports(Some((2, Stage::TRANSFER))), [""; 0]);
}

#[test]
fn a_removed_wait_is_reported() {
    expect_hazard(None);
}

#[test]
fn a_wait_one_too_low_is_reported() {
    expect_hazard(Some((1, Stage::TRANSFER)));
}

#[test]
fn a_wait_at_the_wrong_stage_is_reported() {
    expect_hazard(Some((2, Stage::COMPUTE_SHADER)));
}
