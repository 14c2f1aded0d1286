package main

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/types/typeutil"
)

const module = "github.com/gpusink/gpusink/"

// described are the packages that the tables speak for. A call into any other may do anything.
var described = []string{"cuda", "finalizer", "stream", "stream/group"}

// attachment gives the places of a call's arguments.
type attachment struct{ owner, release, handle int }

// noHandle is the place of an argument that the call does not have.
const noHandle = -1

var attachments = map[string]attachment{
	"finalizer.Attach":           {owner: 1, handle: 2, release: 3},
	"finalizer.SetFinalizer":     {owner: 1, release: 2, handle: noHandle},
	"finalizer.SetFinalizerWith": {owner: 1, release: 2, handle: noHandle},
	"runtime.AddCleanup":         {owner: 0, release: 1, handle: 2},
	"runtime.SetFinalizer":       {owner: 0, release: 1, handle: noHandle},
}

// deviceAttach is not among the attachments, because its owner is its result.
const deviceAttach = "cuda.Device.Attach"

// role is what a call does to a stream's failures.
type role int

const (
	unknown   role = iota
	opens          // It makes a stream.
	queues         // It adds work, and gives no way to hear how that went.
	idle           // It neither adds work nor tells of a failure.
	renames        // It gives another handle on the same stream.
	syncs          // It drains one stream, or the streams of one group.
	syncsAll       // It drains every stream of a device.
	shutsDown      // It drains every stream of a device, and is also how one cleans up.
)

func (r role) drains() bool { return r == syncs || r.drainsAll() }

func (r role) drainsAll() bool { return r == syncsAll || r == shutsDown }

// A call that is missing here can only make the checks say less.
var roles = map[string]role{
	"cuda.Device.NewStream":   opens,
	"stream.Device.NewStream": opens,

	"cuda.AllocOn":         queues,
	"cuda.Buffer.Fill":     queues,
	"cuda.Buffer.Upload":   queues,
	"cuda.Copy":            queues,
	"cuda.Stream.Launch":   queues,
	"cuda.Stream.Refuse":   queues,
	"cuda.Stream.Run":      queues,
	"cuda.Upload":          queues,
	"stream.Stream.Submit": queues,
	"stream.Stream.Write":  queues,

	"cuda.Buffer.Close":     idle,
	"cuda.Buffer.Len":       idle,
	"cuda.Pinned.Close":     idle,
	"cuda.Pinned.Len":       idle,
	"cuda.Stream.Close":     idle,
	"cuda.Stream.WaitEvent": idle,
	"stream.Stream.Close":   idle,

	"cuda.Stream.With":          renames,
	"cuda.Stream.WithContext":   renames,
	"stream.Stream.WithContext": renames,

	"cuda.Buffer.Download":     syncs,
	"cuda.Stream.Sync":         syncs,
	"stream.Stream.Read":       syncs,
	"stream.Stream.Sync":       syncs,
	"stream/group.Group.Reset": syncs,
	"stream/group.Group.Sync":  syncs,
	"stream/group.Member.Sync": syncs,

	"cuda.Device.Sync":   syncsAll,
	"stream.Device.Sync": syncsAll,

	"cuda.Device.Close":      shutsDown,
	"cuda.Device.Shutdown":   shutsDown,
	"stream.Device.Shutdown": shutsDown,
}

// probes tell whether the work on any stream has killed the device.
var probes = []string{
	"cuda.Device.Err", "cuda.Device.Poisoned", "cuda.Device.Probe",
	"stream.Device.Err", "stream.Device.Poisoned",
}

// allocations make a buffer that nothing else names yet.
var allocations = []string{"cuda.Alloc", "cuda.AllocOn", "cuda.AllocPinned", "cuda.Upload", "stream.Device.NewData"}

// inputs name a buffer that the work only reads.
var inputs = []string{"cuda.Buffer.In", "cuda.Pinned.In", "stream.Data.In"}

// callee names what a call calls, as the tables do. It gives "" for anything
// outside those packages and the runtime.
func callee(info *types.Info, call *ast.CallExpr) string {
	fn, ok := typeutil.Callee(info, call).(*types.Func)
	if !ok {
		return ""
	}
	receiver := fn.Signature().Recv()
	if receiver == nil {
		return qualified(fn)
	}
	if name := typeName(receiver.Type()); name != "" {
		return name + "." + fn.Name()
	}
	return ""
}

// typeName names a type, or the one that it points to, as callee would.
func typeName(t types.Type) string {
	if pointer, ok := types.Unalias(t).(*types.Pointer); ok {
		t = pointer.Elem()
	}
	if named, ok := types.Unalias(t).(*types.Named); ok {
		return qualified(named.Obj())
	}
	return ""
}

func qualified(object types.Object) string {
	if object.Pkg() == nil {
		return ""
	}
	path, ours := strings.CutPrefix(object.Pkg().Path(), module)
	if known := ours && slices.Contains(described, path); !known && path != "runtime" {
		return ""
	}
	return path + "." + object.Name()
}
