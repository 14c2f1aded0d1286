package nvrtc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// Values of nvrtcResult.
const (
	statusSuccess     = 0
	statusOutOfMemory = 1
	statusNoBuiltins  = 7
)

// A library is a loaded NVRTC. It is never unloaded.
type library struct {
	path    string
	release version
	known   []version // compute capabilities, rising; never empty

	create, compileProgram, destroy uintptr
	addName, loweredName            uintptr
	log, ptx, cubin                 getter
	setFlowCallback                 uintptr // zero before 12.8
}

// A getter is the pair of functions that fetch one of a program's outputs.
type getter struct{ size, data uintptr }

var loaded struct {
	sync.Mutex
	byName map[string]*library // failures are left out, so a later call tries again
}

func load(name string) (*library, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if lib := loaded.byName[name]; lib != nil {
		return lib, nil
	}
	if err := dl.PassOverHazards(dl.Driver); err != nil {
		return nil, err
	}
	file, err := dl.Open(name)
	if err != nil {
		return nil, err
	}
	lib, err := bind(file)
	if err != nil {
		file.Close()
		return nil, err
	}
	// NVRTC opens its builtins by bare name, which fails off the search path
	// unless they are already loaded. If they are not here it may still find
	// them, and the first compilation says so if it does not.
	_, _ = dl.Open(filepath.Join(filepath.Dir(lib.path), lib.builtinsName()))

	// The first compilation replaces Go's signal handlers, then puts them back
	// without SA_ONSTACK, so that a later Ctrl-C would crash the process. Get it
	// over with on a program that fails at once.
	keepingSignals(func() {
		lib.compile(context.Background(), Program{Name: "first.cu", Source: "#error\n"}, lib.fixedOptions(), true)
	})

	if loaded.byName == nil {
		loaded.byName = make(map[string]*library)
	}
	loaded.byName[name] = lib
	return lib, nil
}

func bind(file *dl.Library) (*library, error) {
	var lacking []string
	need := func(name string) uintptr {
		fn := file.Symbol(name)
		if fn == 0 {
			lacking = append(lacking, name)
		}
		return fn
	}
	getVersion := need("nvrtcVersion")
	countArchs, getArchs := need("nvrtcGetNumSupportedArchs"), need("nvrtcGetSupportedArchs")
	lib := &library{
		path:            file.Path(),
		create:          need("nvrtcCreateProgram"),
		compileProgram:  need("nvrtcCompileProgram"),
		destroy:         need("nvrtcDestroyProgram"),
		addName:         need("nvrtcAddNameExpression"),
		loweredName:     need("nvrtcGetLoweredName"),
		log:             getter{need("nvrtcGetProgramLogSize"), need("nvrtcGetProgramLog")},
		ptx:             getter{need("nvrtcGetPTXSize"), need("nvrtcGetPTX")},
		cubin:           getter{need("nvrtcGetCUBINSize"), need("nvrtcGetCUBIN")},
		setFlowCallback: file.Symbol("nvrtcSetFlowCallback"),
	}
	if len(lacking) > 0 {
		return nil, fmt.Errorf("it is not NVRTC 11.2 or later: it lacks %s", lacking[0])
	}

	f := dl.NewFrame()
	defer f.Release()
	if f.Call(getVersion, f.Out(0), f.Out(1)) != statusSuccess || f.Call(countArchs, f.Out(2)) != statusSuccess || f.Int32(2) < 1 {
		return nil, errors.New("it gives no version or no architectures, so it may be the toolkit's stub")
	}
	lib.release = version{int(f.Int32(0)), int(f.Int32(1))}
	archs := make([]byte, 4*int(f.Int32(2)))
	if status := f.Call(getArchs, f.Bytes(archs)); status != statusSuccess {
		return nil, fmt.Errorf("nvrtcGetSupportedArchs failed with code %d", status)
	}
	for n := range slices.Chunk(archs, 4) {
		lib.known = append(lib.known, capabilityOf(int(binary.NativeEndian.Uint32(n))))
	}
	slices.SortFunc(lib.known, version.compare)
	return lib, nil
}

// fixedOptions are given to every compilation.
func (l *library) fixedOptions() []string {
	if runtime.GOOS != "linux" || l.release.major < 12 {
		return nil
	}
	// NVRTC would lift the whole process's stack limit, which does nothing for
	// Go's threads, and some failures leave it lifted.
	return []string{"--modify-stack-limit=false"}
}

// An output is how a compilation ended. After a failure, log is never empty.
type output struct {
	status int32
	log    string
	image  []byte
	names  map[string]string // in the image, by name expression
}

func (l *library) compile(ctx context.Context, p Program, options []string, wantPTX bool, expressions ...string) output {
	f := dl.NewFrame()
	defer f.Release()

	names := p.headerNames()
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = p.Headers[name]
	}
	status := f.Call(l.create, f.Out(0), f.CString(p.Source), f.CString(p.Name), uintptr(len(names)), cStrings(f, texts), cStrings(f, names))
	if status != statusSuccess {
		return failure("nvrtcCreateProgram", status)
	}
	program := uintptr(f.Word(0))
	// This fails only for a handle that is not a program's.
	defer func() { f.Call(l.destroy, f.In(0, uint64(program))) }()

	for _, e := range expressions {
		if status := f.Call(l.addName, program, f.CString(e)); status != statusSuccess {
			return failure("adding the name expression "+quoted(e), status)
		}
	}
	if l.setFlowCallback != 0 && ctx.Done() != nil {
		// Without the callback the work merely runs to its end.
		if callback, err := flowCallback(); err == nil {
			running.Store(program, ctx.Done())
			defer running.Delete(program)
			f.Call(l.setFlowCallback, program, callback, program)
		}
	}
	if status := f.Call(l.compileProgram, program, uintptr(len(options)), cStrings(f, options)); status != statusSuccess {
		log, _ := l.log.fetch(f, program)
		if text := strings.Trim(string(log), " \n\x00"); text != "" {
			return output{status: status, log: text}
		}
		return failure("nvrtcCompileProgram", status)
	}

	get := l.cubin
	if wantPTX {
		get = l.ptx
	}
	image, status := get.fetch(f, program)
	if status != statusSuccess {
		return failure("fetching the module", status)
	}
	if text, status := l.ptx.fetch(f, program); status == statusSuccess && !wantPTX && len(image) > 0 && len(text) > 0 {
		image = ptx.Attach(image, text) // The guard rewrites that.
	}
	lowered := make(map[string]string, len(expressions))
	for _, e := range expressions {
		if status := f.Call(l.loweredName, program, f.CString(e), f.Out(1)); status != statusSuccess {
			return failure("looking up the name expression "+quoted(e), status)
		}
		lowered[e] = dl.String(uintptr(f.Word(1))) // a copy, since the program owns the text
	}
	return output{image: image, names: lowered}
}

func failure(step string, status int32) output {
	if status == statusOutOfMemory {
		return output{status: status, log: step + " ran out of host memory"}
	}
	return output{status: status, log: fmt.Sprintf("%s failed with nvrtcResult %d", step, status)}
}

func (g getter) fetch(f *dl.Frame, program uintptr) ([]byte, int32) {
	if status := f.Call(g.size, program, f.Out(1)); status != statusSuccess || f.Word(1) == 0 {
		return nil, status
	}
	data := make([]byte, f.Word(1))
	return data, f.Call(g.data, program, f.Bytes(data))
}

// cStrings gives the address of an array of C strings that lasts as long as f.
func cStrings(f *dl.Frame, texts []string) uintptr {
	var array []byte
	for _, text := range texts {
		array = binary.NativeEndian.AppendUint64(array, uint64(f.CString(text)))
	}
	return f.Bytes(array)
}

// running maps the handle of each program being compiled to its context's Done channel.
var running sync.Map

// flowCallback is what NVRTC polls to learn whether to stop. There is one for
// all programs, since callbacks are never freed.
var flowCallback = sync.OnceValues(func() (uintptr, error) {
	return dl.NewCallback(func(program, _, _ uintptr) uintptr {
		if done, ok := running.Load(program); ok {
			select {
			case <-done.(<-chan struct{}):
				return 1
			default:
			}
		}
		return 0
	})
})
