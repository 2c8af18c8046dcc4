//! Names frames of programs that real compilers have just built. This program is also the helper.

mod debug_files;
mod debuginfod;
mod go;
mod languages;
mod limits;
mod support;

use libtest_mimic::{Arguments, Trial};

macro_rules! tests {
    ($($test:path),* $(,)?) => { [$((stringify!($test), $test as fn())),*] };
}

fn main() {
    profiler_user::symbols::run_helper_if_asked();
    let tests = tests![
        debug_files::every_place_gives_the_names_of_the_plain_build,
        debug_files::a_wrong_or_missing_file_leaves_the_symbol_table,
        debug_files::links_stay_inside_the_root,
        debug_files::mini_debug_info,
        debug_files::a_supplement_is_found_inside_the_root,
        debuginfod::a_download_improves_names_and_is_kept,
        debuginfod::bad_answers_are_asked_for_once_and_not_kept,
        debuginfod::a_hanging_server_delays_nothing,
        debuginfod::a_private_authority_is_trusted_when_it_is_given,
        go::frames_agree_with_the_runtime,
        go::cgo_frames_agree_with_the_runtime,
        languages::c_with_each_linker,
        languages::cpp,
        languages::rust_in_both_manglings,
        languages::sizeless_symbols_aliases_and_bad_bytes,
        languages::the_vdso,
        limits::a_deleted_truncated_or_overwritten_file,
        limits::a_killed_or_hung_helper_is_replaced,
        limits::a_missing_helper_is_a_reason,
        limits::half_a_million_functions,
        limits::dwarf_past_the_memory_limit,
        limits::the_pages_of_unpacked_dwarf_are_given_back,
        limits::dwarf_is_unpacked_in_the_cache_folder,
        limits::many_binaries_with_few_descriptors,
    ];
    let trials = tests.map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    let mut arguments = Arguments::from_args();
    // Some tests count this process's descriptors and helpers.
    arguments.test_threads = Some(1);
    libtest_mimic::run(&arguments, trials.into()).exit();
}
