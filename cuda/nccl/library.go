package nccl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/dl"
)

const libraryVariable = "GPUSINK_LIBNCCL"

// result is an ncclResult_t.
type result int32

const (
	success      result = 0
	invalidUsage result = 5
	inProgress   result = 7
	timedOut     result = 8
)

// version is NCCL's own code for a release: 22803 is 2.28.3.
type version int32

func (v version) String() string { return fmt.Sprintf("%d.%d", v/10000, v/100%100) }

// Each of these is the first release that behaves as it says.
const (
	hasNonBlocking       version = 21400
	launchesInBackground version = 22300 // A non-blocking collective always ends its group with inProgress.
	sparesPeersBuffers   version = 22300 // A rank writes only to those that were registered.
	readsConfFile        version = 22300 // NCCL_CONF_FILE stands in for ~/.nccl.conf.
	tidiesThreads        version = 22600 // A call that has been seen to end leaves nothing on its thread.
)

func (r result) failed() bool { return r != success && r != inProgress }

// library is the part of NCCL that is bound. No two calls on one communicator may
// overlap, since even asyncError changes it, and none may follow abort or destroy.
type library interface {
	version() version
	uniqueID() (ID, result)
	// join starts a communicator whose calls return inProgress instead of blocking.
	join(id ID, rank, size int) (comm uintptr, r result)
	shape(comm uintptr) (rank, size, ordinal int, r result)
	asyncError(comm uintptr) result
	allReduce(comm, stream, dst, src uintptr, count int, kind dataType, op Op) result
	broadcast(comm, stream, buffer uintptr, bytes, root int) result
	// A group belongs to the thread. Outside any, groupEnd gives invalidUsage.
	groupStart() result
	groupEnd() result
	finalize(comm uintptr) result
	destroy(comm uintptr) result
	abort(comm uintptr) result
	lastError() string
}

var loaded struct {
	sync.Mutex
	// byName is keyed by GPUSINK_LIBNCCL. Failures are left out, so a later call tries again.
	byName map[string]library
}

// load never unloads: NCCL keeps threads of its own.
func load() (library, error) {
	only := os.Getenv(libraryVariable)
	loaded.Lock()
	defer loaded.Unlock()
	if lib := loaded.byName[only]; lib != nil {
		return lib, nil
	}
	paths := []string{only}
	if only == "" {
		paths = candidates()
	}
	if err := dl.PassOverHazards(dl.Driver); err != nil {
		return nil, &LibraryError{pinned: only != "", Tried: paths[:1], reasons: []string{err.Error()}}
	}
	lib := new(symbols)
	if _, attempts, err := dl.OpenFirst(paths, lib.bind); err != nil {
		if errors.Is(err, dl.ErrUnsupported) {
			attempts = []dl.Attempt{{Path: paths[0], Reason: err.Error()}}
		}
		missing := &LibraryError{pinned: only != ""}
		for _, a := range attempts {
			missing.Tried, missing.reasons = append(missing.Tried, a.Path), append(missing.reasons, a.Reason)
		}
		return nil, missing
	}
	if loaded.byName == nil {
		loaded.byName = map[string]library{}
	}
	loaded.byName[only] = lib
	return lib, nil
}

// candidates starts with the bare name, which finds a copy that is already loaded:
// a borrowed communicator is good only with the library that made it.
func candidates() []string {
	if runtime.GOOS == "windows" {
		return []string{"nccl.dll"}
	}
	const name = "libnccl.so.2"
	paths := []string{name}
	for _, variable := range []string{"NCCL_HOME", "CONDA_PREFIX"} {
		if root := os.Getenv(variable); root != "" {
			paths = append(paths, filepath.Join(root, "lib", name))
		}
	}
	return append(paths, "/usr/local/cuda/lib64/"+name)
}

// symbols is the real library.
type symbols struct {
	release version

	getUniqueID, initRankConfig, userRank, count, cuDevice uintptr
	getAsyncError, getLastError, reduce, cast              uintptr
	commFinalize, commDestroy, commAbort                   uintptr
	getVersion, startGroup, endGroup                       uintptr
}

func (l *symbols) bind(file *dl.Library) error {
	for _, s := range []struct {
		name string
		fn   *uintptr
	}{
		{"ncclGetUniqueId", &l.getUniqueID}, {"ncclCommInitRankConfig", &l.initRankConfig},
		{"ncclCommUserRank", &l.userRank}, {"ncclCommCount", &l.count}, {"ncclCommCuDevice", &l.cuDevice},
		{"ncclCommGetAsyncError", &l.getAsyncError}, {"ncclGetLastError", &l.getLastError},
		{"ncclAllReduce", &l.reduce}, {"ncclBroadcast", &l.cast},
		{"ncclCommFinalize", &l.commFinalize}, {"ncclCommDestroy", &l.commDestroy}, {"ncclCommAbort", &l.commAbort},
		{"ncclGetVersion", &l.getVersion}, {"ncclGroupStart", &l.startGroup}, {"ncclGroupEnd", &l.endGroup},
	} {
		if *s.fn = file.Symbol(s.name); *s.fn == 0 {
			return fmt.Errorf("it is not NCCL 2.14 or later: it lacks %s", s.name)
		}
	}
	f := dl.NewFrame()
	defer f.Release()
	r := result(f.Call(l.getVersion, f.Out(0)))
	if l.release = version(f.Int32(0)); r != success || l.release < hasNonBlocking {
		return fmt.Errorf("it gives no version of %v or later, so it may be a stub", hasNonBlocking)
	}
	return nil
}

func (l *symbols) version() version { return l.release }

func (l *symbols) uniqueID() (ID, result) {
	f := dl.NewFrame()
	defer f.Release()
	id := new(ID)
	r := result(f.Call(l.getUniqueID, dl.Ref(f, id)))
	return *id, r
}

// config is ncclConfig_t as of 2.17. NCCL reads as much as size says, and gives
// later fields their defaults.
type config struct {
	size                             uint64
	magic, version                   uint32
	blocking                         int32
	cgaClusterSize, minCTAs, maxCTAs int32
	netName                          uint64
}

func (l *symbols) join(id ID, rank, size int) (uintptr, result) {
	const unset = math.MinInt32
	c := &config{magic: 0xcafebeef, version: 21700, blocking: 0, cgaClusterSize: unset, minCTAs: unset, maxCTAs: unset, netName: 0}
	c.size = uint64(binary.Size(c))
	var initRank func(comm *uintptr, size int32, id struct{ ID }, rank int32, c *config) result
	dl.Bind(&initRank, l.initRankConfig)
	comm := new(uintptr)
	r := initRank(comm, int32(size), struct{ ID }{id}, int32(rank), c)
	return *comm, r
}

func (l *symbols) shape(comm uintptr) (rank, size, ordinal int, r result) {
	f := dl.NewFrame()
	defer f.Release()
	for i, fn := range []uintptr{l.userRank, l.count, l.cuDevice} {
		if r := result(f.Call(fn, comm, f.Out(i))); r != success {
			return 0, 0, 0, r
		}
	}
	return int(f.Int32(0)), int(f.Int32(1)), int(f.Int32(2)), success
}

func (l *symbols) asyncError(comm uintptr) result {
	f := dl.NewFrame()
	defer f.Release()
	if r := result(f.Call(l.getAsyncError, comm, f.Out(0))); r != success {
		return r
	}
	return result(f.Int32(0))
}

func (l *symbols) allReduce(comm, stream, dst, src uintptr, count int, kind dataType, op Op) result {
	return result(dl.Call(l.reduce, src, dst, uintptr(count), uintptr(kind), uintptr(op), comm, stream))
}

func (l *symbols) broadcast(comm, stream, buffer uintptr, bytes, root int) result {
	return result(dl.Call(l.cast, buffer, buffer, uintptr(bytes), uintptr(typeUint8), uintptr(root), comm, stream))
}

func (l *symbols) groupStart() result { return result(dl.Call(l.startGroup)) }
func (l *symbols) groupEnd() result   { return result(dl.Call(l.endGroup)) }

func (l *symbols) finalize(comm uintptr) result { return result(dl.Call(l.commFinalize, comm)) }
func (l *symbols) destroy(comm uintptr) result  { return result(dl.Call(l.commDestroy, comm)) }
func (l *symbols) abort(comm uintptr) result    { return result(dl.Call(l.commAbort, comm)) }

// lastError is one message for the whole process, so it needs no communicator.
func (l *symbols) lastError() string {
	f := dl.NewFrame()
	defer f.Release()
	return dl.String(f.CallWord(l.getLastError, 0))
}
