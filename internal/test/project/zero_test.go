package project

import (
	"errors"
	"io"
	"log/slog"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/nccl"
	"github.com/gpusink/gpusink/cuda/nvrtc"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/group"
	"github.com/gpusink/gpusink/stream/streamtest"
)

// withMethods is every exported struct that has a method, but for those that belong to a running test.
var withMethods = []reflect.Type{
	reflect.TypeFor[sink.Latch](), reflect.TypeFor[sink.OverflowError](), reflect.TypeFor[sink.Sink](),

	reflect.TypeFor[finalizer.Error](), reflect.TypeFor[finalizer.Info](), reflect.TypeFor[finalizer.Queue](),
	reflect.TypeFor[finalizer.Resource](), reflect.TypeFor[finalizer.StuckError](),

	reflect.TypeFor[stream.ClosedError](), reflect.TypeFor[stream.Combined](), reflect.TypeFor[stream.Data](), reflect.TypeFor[stream.Device](),
	reflect.TypeFor[stream.Entry](), reflect.TypeFor[stream.MarkedError](), reflect.TypeFor[stream.MisuseError](),
	reflect.TypeFor[stream.Point](), reflect.TypeFor[stream.PoisonedError](), reflect.TypeFor[stream.Progress](),
	reflect.TypeFor[stream.Stream](), reflect.TypeFor[stream.SyncError](), reflect.TypeFor[stream.TimeoutError](),
	reflect.TypeFor[stream.Use](), reflect.TypeFor[stream.WorkError](),

	reflect.TypeFor[streamtest.Fake](), reflect.TypeFor[streamtest.FakeQueue](),

	reflect.TypeFor[group.Error](), reflect.TypeFor[group.Group[*stream.Stream]](),
	reflect.TypeFor[group.PlacementError](), reflect.TypeFor[group.TimeoutError](),

	reflect.TypeFor[cuda.Buffer[int32]](), reflect.TypeFor[cuda.CheckError](), reflect.TypeFor[cuda.GuardError](),
	reflect.TypeFor[cuda.Float16](), reflect.TypeFor[cuda.BFloat16](), reflect.TypeFor[cuda.Device](), reflect.TypeFor[cuda.Dim](), reflect.TypeFor[cuda.DriverError](),
	reflect.TypeFor[cuda.Error](), reflect.TypeFor[cuda.Event](), reflect.TypeFor[cuda.Graph](), reflect.TypeFor[cuda.Handle](), reflect.TypeFor[cuda.Kernel](),
	reflect.TypeFor[cuda.LibraryNotFoundError](), reflect.TypeFor[cuda.MismatchError](), reflect.TypeFor[cuda.Module](),
	reflect.TypeFor[cuda.ModuleError](), reflect.TypeFor[cuda.NoDeviceError](), reflect.TypeFor[cuda.NotLibraryError](),
	reflect.TypeFor[cuda.OrdinalError](), reflect.TypeFor[cuda.OutOfMemoryError](), reflect.TypeFor[cuda.Pinned[int32]](),
	reflect.TypeFor[cuda.Stream](), reflect.TypeFor[cuda.StubError](), reflect.TypeFor[cuda.SymbolError](),
	reflect.TypeFor[cuda.UnsupportedError](),

	reflect.TypeFor[nccl.Comm](), reflect.TypeFor[nccl.Error](), reflect.TypeFor[nccl.LibraryError](),

	reflect.TypeFor[nvrtc.CompileError](), reflect.TypeFor[nvrtc.Float16Error](), reflect.TypeFor[nvrtc.IncludeError](),
	reflect.TypeFor[nvrtc.LibraryError](), reflect.TypeFor[nvrtc.TargetError](),
}

func apiName(t reflect.Type) string {
	name, _, _ := strings.Cut(t.Name(), "[")
	return strings.TrimPrefix(t.PkgPath(), module) + ": " + name
}

func TestEveryStructWithMethodsIsListed(t *testing.T) {
	listed := map[string]bool{}
	for _, typ := range withMethods {
		listed[apiName(typ)] = true
	}
	for _, p := range public(list(t, "./...")) {
		api := string(goCommand(t, root(t), "doc", "-all", p.ImportPath))
		for _, m := range regexp.MustCompile(`(?m)^type (\w+)(?:\[.*\])? struct`).FindAllStringSubmatch(api, -1) {
			hasMethods := regexp.MustCompile(`(?m)^func \((\w+ )?\*?` + m[1] + `[\[)]`).MatchString(api)
			if hasMethods && m[1] != "Rig" && m[1] != "Launch" {
				assert.Contains(t, listed, strings.TrimPrefix(p.ImportPath, module)+": "+m[1])
			}
		}
	}
}

func TestNoNilOrZeroValuePanics(t *testing.T) {
	logger := slog.New(slog.NewJSONHandler(io.Discard, nil))
	for _, typ := range withMethods {
		for kind, receiver := range map[string]func() reflect.Value{
			"nil":  func() reflect.Value { return reflect.Zero(reflect.PointerTo(typ)) },
			"zero": func() reflect.Value { return reflect.New(typ) },
		} {
			_, valueHasIs := typ.MethodByName("Is")
			for i := range receiver().NumMethod() {
				name := receiver().Type().Method(i).Name
				if _, onValue := typ.MethodByName(name); onValue && kind == "nil" {
					continue // Go itself refuses to copy the value that a nil pointer points to.
				}
				method := receiver().Method(i)
				args := make([]reflect.Value, method.Type().NumIn())
				for j := range args {
					args[j] = reflect.Zero(method.Type().In(j))
				}
				call := method.Call
				if method.Type().IsVariadic() {
					call = method.CallSlice
				}
				assert.NotPanics(t, func() { call(args) }, "%s %s.%s", kind, apiName(typ), name)
			}
			if err, ok := reflect.TypeAssert[error](receiver()); ok {
				assert.NotPanics(t, func() {
					assert.False(t, (kind == "zero" || !valueHasIs) && errors.Is(err, io.EOF))
					assert.NotContains(t, err.Error(), "PANIC")
					logger.Error("failed", "error", err)
				}, "%s %s", kind, apiName(typ))
			}
		}
	}
}
