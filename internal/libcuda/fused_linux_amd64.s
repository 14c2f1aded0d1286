#include "textflag.h"

GLOBL ·launchAndTrail(SB), NOPTR|RODATA, $8
DATA  ·launchAndTrail(SB)/8, $fused<>(SB)

// The words of a driver.Launch's Frame.Trail.
#define LAUNCH 0(BX)
#define ARGS 8(BX)
#define RECORD 16(BX)
#define EVENT 24(BX)
#define WRITE 32(BX)
#define WORD 40(BX)
#define STAMP 48(BX)

// uint64_t fused(uint64_t trail[7])
//
// It launches, writes the stamp if there is a word, clears WORD, and records the event. It
// stops at the first failure, whose code is in the lower half if it is the launch's, and
// otherwise in the upper. It is called as C is, on the thread's own stack, which the return
// address, the saved frame pointer and these 64 bytes leave aligned to 16.
TEXT fused<>(SB), NOSPLIT, $64
	MOVQ BX, 48(SP)
	MOVQ DI, BX

	MOVQ ARGS, R11
	MOVQ 0(R11), DI
	MOVQ 8(R11), SI
	MOVQ 16(R11), DX
	MOVQ 24(R11), CX
	MOVQ 32(R11), R8
	MOVQ 40(R11), R9
	MOVQ 48(R11), AX
	MOVQ AX, 0(SP)
	MOVQ 56(R11), AX
	MOVQ AX, 8(SP)
	MOVQ 64(R11), AX // the stream
	MOVQ AX, 16(SP)
	MOVQ AX, 40(SP)  // again, since a callee may overwrite its arguments
	MOVQ 72(R11), AX
	MOVQ AX, 24(SP)
	MOVQ 80(R11), AX
	MOVQ AX, 32(SP)
	MOVQ LAUNCH, R10
	CALL R10
	MOVL  AX, AX     // the upper half is garbage
	TESTL AX, AX
	JNZ   done

	MOVQ  WORD, SI
	TESTQ SI, SI
	JZ    record
	MOVQ  40(SP), DI
	MOVQ  STAMP, DX
	XORL  CX, CX
	MOVQ  WRITE, R10
	CALL  R10
	SHLQ  $32, AX
	JNZ   done
	MOVQ  $0, WORD

record:
	MOVQ EVENT, DI
	MOVQ 40(SP), SI
	MOVQ RECORD, R10
	CALL R10
	SHLQ $32, AX

done:
	MOVQ 48(SP), BX
	RET
