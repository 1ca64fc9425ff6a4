/* What ThreadSanitizer has to be told. In any other build, all of this compiles to nothing. */
#pragma once

#include <sched.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

/*
 * For an order that the kernel provides, where the sanitizer cannot see it: what a thread did
 * before a release happens before what follows a later acquire of the same address.
 */
#define tsan_release(address) __tsan_release((void *)(address))
#define tsan_acquire(address) __tsan_acquire((void *)(address))

/*
 * The sanitizer takes every clone() for a fork, and so wrecks its own state when the child shares
 * memory. glibc's second name for the function is not intercepted. A child made with CLONE_VFORK
 * then passes for the thread that waits for it.
 */
extern __typeof__(clone) __clone;
#define clone_sharing_memory __clone

/* For each function that runs beside the thread whose thread-local storage it borrows. */
#define TSAN_UNSEEN __attribute__((no_sanitize("thread")))
#else
#define tsan_release(address) ((void)0)
#define tsan_acquire(address) ((void)0)
#define clone_sharing_memory clone
#define TSAN_UNSEEN
#endif
