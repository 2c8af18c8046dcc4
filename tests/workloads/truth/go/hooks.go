package main

import _ "unsafe"

// What code that is compiled with -d=libfuzzer calls.

//go:linkname traceCmp1 runtime.libfuzzerTraceCmp1
func traceCmp1(_, _ uint8, _ uint) { probe() }

//go:linkname traceCmp2 runtime.libfuzzerTraceCmp2
func traceCmp2(_, _ uint16, _ uint) { probe() }

//go:linkname traceCmp4 runtime.libfuzzerTraceCmp4
func traceCmp4(_, _ uint32, _ uint) { probe() }

//go:linkname traceCmp8 runtime.libfuzzerTraceCmp8
func traceCmp8(_, _ uint64, _ uint) { probe() }

//go:linkname traceConstCmp1 runtime.libfuzzerTraceConstCmp1
func traceConstCmp1(_, _ uint8, _ uint) { probe() }

//go:linkname traceConstCmp2 runtime.libfuzzerTraceConstCmp2
func traceConstCmp2(_, _ uint16, _ uint) { probe() }

//go:linkname traceConstCmp4 runtime.libfuzzerTraceConstCmp4
func traceConstCmp4(_, _ uint32, _ uint) { probe() }

//go:linkname traceConstCmp8 runtime.libfuzzerTraceConstCmp8
func traceConstCmp8(_, _ uint64, _ uint) { probe() }

//go:linkname hookStrCmp runtime.libfuzzerHookStrCmp
func hookStrCmp(_, _ string, _ uint) { probe() }

//go:linkname hookEqualFold runtime.libfuzzerHookEqualFold
func hookEqualFold(_, _ string, _ uint) { probe() }
