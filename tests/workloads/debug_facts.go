// Prints what the symbols and DWARF of a Go program say about its runtime, as lines of a name,
// a tab and a value.
package main

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"os"
	"slices"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	file := must(elf.Open(os.Args[1]))
	variables := []string{"runtime.allgs", "runtime.allgptr", "runtime.allglen", "runtime.mbuckets", "runtime.MemProfileRate"}
	for _, symbol := range must(file.Symbols()) {
		if slices.Contains(variables, symbol.Name) {
			fmt.Printf("%s\t%d\n", symbol.Name, symbol.Value)
		}
		if symbol.Name == "runtime.waitReasonStrings" {
			fmt.Printf("reasons\t%d\n", symbol.Size/16)
		}
	}
	structs := []string{"runtime.g", "runtime.m", "runtime.gobuf", "runtime.memRecordCycle"}
	data := must(file.DWARF())
	reader := data.Reader()
	for entry := must(reader.Next()); entry != nil; entry = must(reader.Next()) {
		name, _ := entry.Val(dwarf.AttrName).(string)
		if entry.Tag != dwarf.TagStructType || !slices.Contains(structs, name) {
			continue
		}
		layout := must(data.Type(entry.Offset)).(*dwarf.StructType)
		fmt.Printf("%s\t%d\n", name, layout.ByteSize)
		for _, field := range layout.Field {
			if name != "runtime.memRecordCycle" && field.Name != "_" {
				fmt.Printf("%s.%s\t%d %d\n", name, field.Name, field.ByteOffset, field.Type.Size())
			}
		}
	}
}
