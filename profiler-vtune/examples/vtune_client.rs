//! A JIT that knows only VTune's API, for the end-to-end tests. It makes three functions, each of
//! which runs one loop three times as long as another, and reports them in three ways.

use std::ptr::null_mut;

use ittapi::jit::{Jit, MethodLoadBuilder};
use ittapi_sys::{_LineNumberInfo, _iJIT_Method_Load, _iJIT_Method_Load_V2, iJIT_NotifyEvent};

#[rustfmt::skip]
const CODE: [u8; 20] = [
    0x55, 0x48, 0x89, 0xe5,             // push rbp; mov rbp, rsp
    0x48, 0xff, 0xcf, 0x75, 0xfb,       // line 11: dec rdi; jnz
    0x90, 0x90, 0x90, 0x90,
    0x48, 0xff, 0xce, 0x75, 0xfb,       // line 12: dec rsi; jnz
    0x5d, 0xc3,                         // pop rbp; ret
];
const LINE_ENDS: [(u32, u32); 4] = [(4, 10), (13, 11), (18, 12), (20, 13)];

fn generate() -> *mut u8 {
    let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: it is a new mapping, with room for the code.
    unsafe {
        let page = libc::mmap(null_mut(), 4096, access, kind, -1, 0);
        assert_ne!(page, libc::MAP_FAILED);
        page.cast::<[u8; 20]>().write(CODE);
        page.cast()
    }
}

fn main() {
    let [plain, first, second] = [(); 3].map(|()| generate());
    let mut jit = Jit::default();
    let name = "_ZN4demo5plain17h0123456789abcdefE".to_owned();
    jit.load_method(MethodLoadBuilder::new(name, plain, CODE.len()))
        .unwrap();

    // The safe interface has no lines.
    let mut rows = LINE_ENDS.map(|(end, line)| _LineNumberInfo {
        Offset: end,
        LineNumber: line,
    });
    let mut old = _iJIT_Method_Load {
        method_id: 100,
        method_name: c"first".as_ptr().cast_mut(),
        method_load_address: first.cast(),
        method_size: CODE.len() as u32,
        line_number_size: rows.len() as u32,
        line_number_table: rows.as_mut_ptr(),
        class_id: 0,
        class_file_name: null_mut(),
        source_file_name: c"first.toy".as_ptr().cast_mut(),
    };
    let mut new = _iJIT_Method_Load_V2 {
        method_id: 101,
        method_name: c"second".as_ptr().cast_mut(),
        method_load_address: second.cast(),
        method_size: old.method_size,
        line_number_size: old.line_number_size,
        line_number_table: old.line_number_table,
        class_file_name: null_mut(),
        source_file_name: c"second.toy".as_ptr().cast_mut(),
        module_name: null_mut(),
    };
    for (event, report) in [
        (
            ittapi_sys::iJIT_jvm_event_iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED,
            (&raw mut old).cast(),
        ),
        (
            ittapi_sys::iJIT_jvm_event_iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED_V2,
            (&raw mut new).cast(),
        ),
    ] {
        // SAFETY: each report is of its event's type.
        assert_eq!(unsafe { iJIT_NotifyEvent(event, report) }, 1);
    }

    for code in [plain, first, second] {
        // SAFETY: this is what the code is.
        let function = unsafe { std::mem::transmute::<*mut u8, extern "C" fn(u64, u64)>(code) };
        function(900_000_000, 300_000_000);
    }
    jit.shutdown().unwrap();
}
