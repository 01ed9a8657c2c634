/* An empty library that stands for libomp.so.5 while alias.c is linked, so that building needs no OpenMP. It is not
 * installed. */
typedef int nothing;
