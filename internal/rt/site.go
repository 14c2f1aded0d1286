package rt

import (
	"runtime"
	"strconv"
	"strings"
)

// Caller returns a program counter for its caller's line or, with skip above 0, for
// a line that many frames further out. It allocates only when it first meets a site.
//
//go:noinline
func Caller(skip int) uintptr {
	var path path
	fresh := readsPaths && skip >= 0 && skip < deepest
	if fresh {
		returnAddresses(&path, skip+1)
		pc := path.recall(skip)
		if pc > undecided {
			return pc
		}
		fresh = pc != undecided
	}
	var pc [1]uintptr
	runtime.Callers(skip+2, pc[:])
	if fresh {
		path.remember(skip, pc[0])
	}
	return pc[0]
}

// Line gives "model/attention.go:88": the file with its folder. It is "" for 0.
func Line(pc uintptr) string {
	if pc == 0 {
		return ""
	}
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	file := frame.File
	if last := strings.LastIndexByte(file, '/'); last > 0 {
		file = file[strings.LastIndexByte(file[:last], '/')+1:]
	}
	return file + ":" + strconv.Itoa(frame.Line)
}
