#include "textflag.h"

GLOBL ·pairEntry(SB), NOPTR|RODATA, $8
DATA ·pairEntry(SB)/8, $pair<>(SB)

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
