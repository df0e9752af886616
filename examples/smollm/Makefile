# Builds the engine against a built library. main.c says how to run it.
LIBRARY_DIR ?= ../../target/release
INCLUDE_DIR ?= ../../include
OUT ?= ../../target/smollm

CFLAGS ?= -O3 -g
FLAGS = -std=c99 -D_POSIX_C_SOURCE=200809L -Wall -Wextra -pedantic -Werror -I$(INCLUDE_DIR) $(CFLAGS)
LIBRARIES = -L$(LIBRARY_DIR) -Wl,-rpath,$(abspath $(LIBRARY_DIR)) -lsluice -lm

$(OUT)/smollm: $(wildcard *.c *.h) $(INCLUDE_DIR)/sluice.h Makefile
	mkdir -p $(OUT)
	$(CC) $(FLAGS) $(filter %.c,$^) -o $@ $(LIBRARIES)
