"""What every other folder uses: checks on input, rates, threads, display and errors."""
