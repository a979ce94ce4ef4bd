#!/bin/bash
grep -cx 42 /app/sum >/logs/verifier/reward.txt
