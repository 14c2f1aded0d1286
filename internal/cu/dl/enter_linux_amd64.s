#include "textflag.h"

GLOBL ·pairEntry(SB), NOPTR|RODATA, $8
DATA ·pairEntry(SB)/8, $pair<>(SB)

GLOBL ·callEntry(SB), NOPTR|RODATA, $8
DATA ·callEntry(SB)/8, $call<>(SB)

GLOBL ·seriesEntry(SB), NOPTR|RODATA, $8
DATA ·seriesEntry(SB)/8, $series<>(SB)

#define TO_STACK(at) MOVUPS (56+at)(R11), X0; MOVUPS X0, at(SP)

// call is a C function of one argument: the address of a function's own, and of its 22 arguments behind
// that. Its frame holds the 16 that take no register. The callee reads only those that it has.
TEXT call<>(SB), NOSPLIT, $128
	MOVQ DI, R11
	TO_STACK(0)
	TO_STACK(16)
	TO_STACK(32)
	TO_STACK(48)
	TO_STACK(64)
	TO_STACK(80)
	TO_STACK(96)
	TO_STACK(112)
	MOVQ 8(R11), DI
	MOVQ 16(R11), SI
	MOVQ 24(R11), DX
	MOVQ 32(R11), CX
	MOVQ 40(R11), R8
	MOVQ 48(R11), R9
	MOVQ (R11), R10
	XORL AX, AX // A variadic function is told that it has no floats.
	CALL R10
	RET

// series is a C function of one argument: the address of the first Short's own, and of their count behind
// that. Its frame holds both, since the argument is on a stack that may move.
TEXT series<>(SB), NOSPLIT, $16
	MOVQ (DI), R11
	MOVQ 8(DI), AX
	MOVQ AX, 8(SP)

next:
	MOVQ R11, 0(SP)
	MOVQ 8(R11), DI
	MOVQ 16(R11), SI
	MOVQ (R11), R10
	CALL R10
	MOVQ 0(SP), R11
	MOVL AX, 24(R11)
	ADDQ $32, R11
	DECQ 8(SP)
	JNZ  next
	RET

// pair is a C function of one argument, the Pair. Its frame holds the five arguments that take
// no register, and then the Pair's address. That size leaves the stack aligned as C wants.
TEXT pair<>(SB), NOSPLIT, $48
	MOVQ DI, R11
	MOVQ R11, 40(SP)
	MOVQ $0, 120(R11)
	MOVUPS 56(R11), X0
	MOVUPS X0, 0(SP)
	MOVUPS 72(R11), X0
	MOVUPS X0, 16(SP)
	MOVQ 88(R11), AX
	MOVQ AX, 32(SP)
	MOVQ 8(R11), DI
	MOVQ 16(R11), SI
	MOVQ 24(R11), DX
	MOVQ 32(R11), CX
	MOVQ 40(R11), R8
	MOVQ 48(R11), R9
	MOVQ (R11), AX
	CALL AX
	TESTL AX, AX
	JNZ  done

	MOVQ 40(SP), R11
	MOVQ 96(R11), R10
	TESTQ R10, R10
	JZ   done
	MOVQ 104(R11), DI
	MOVQ 112(R11), SI
	CALL R10
	MOVQ 40(SP), R11
	MOVL AX, 120(R11)
	XORL AX, AX

done:
	RET
