package coredump

import "fmt"

// An Exception is what stopped a warp. Its values are the driver's, except for Trap.
type Exception int64

// The exceptions that callers tell apart. String knows the rest.
const (
	// Trap has no code: the driver shows it as a warp at a breakpoint.
	Trap               Exception = -1
	IllegalInstruction Exception = 4
	MisalignedAddress  Exception = 6
	// DeviceIllegalAddress is an illegal address that the hardware tied to no warp.
	DeviceIllegalAddress Exception = 10
	Assert               Exception = 12
	IllegalAddress       Exception = 14
	Unknown              Exception = 0xffffffff
)

var exceptionNames = [...]string{
	IllegalInstruction:   "illegal instruction",
	5:                    "address out of range",
	MisalignedAddress:    "misaligned address",
	7:                    "invalid address space",
	8:                    "invalid program counter",
	9:                    "hardware stack overflow",
	DeviceIllegalAddress: "illegal address",
	Assert:               "failed assert",
	IllegalAddress:       "illegal address",
	17:                   "address out of the cluster's range",
	18:                   "access to an absent block of the cluster",
	19:                   "overwritten stack canary",
	20:                   "bad access to tensor memory",
	21:                   "leak of tensor memory",
	22:                   "call that needs a newer driver",
	23:                   "misaligned program counter",
	24:                   "program counter overflow",
	25:                   "misaligned register",
	26:                   "illegal instruction encoding",
	27:                   "illegal instruction parameter",
	28:                   "register out of range",
	29:                   "invalid constant address",
	30:                   "memory management fault",
	31:                   "bad arrival at a barrier",
	32:                   "uncorrectable error in a cluster access",
	33:                   "call stack limit exceeded",
	34:                   "access to an absent block",
	35:                   "stack overflow",
}

func (e Exception) String() string {
	switch {
	case e == Trap:
		return "trap"
	case e == Unknown:
		return "unknown exception"
	case e > 0 && e < Exception(len(exceptionNames)) && exceptionNames[e] != "":
		return exceptionNames[e]
	}
	return fmt.Sprintf("exception %d", int64(e))
}

// deviceWide reports whether e stops innocent warps just as it does the guilty one.
func (e Exception) deviceWide() bool { return e == DeviceIllegalAddress || e == Unknown }
